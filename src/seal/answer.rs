//! At the root, opens what comes back for a request, or works out whose word it is.

use super::{
    Rejection, Rejections,
    cipher::Purpose,
    session::{Inner, SessionKeys},
    stream::Endpoint,
};
use crate::{
    channel::ClusterMessage,
    message::{ClusterName, Kind, payload::NoAnswer},
};

pub(super) fn is_direct(site: &ClusterName, message: &ClusterMessage) -> bool {
    message.child.as_ref() == Some(site)
}

/// Opens the one answer to a request at one site.
#[derive(Clone, Copy)]
pub struct AnswerKey {
    pub(super) keys: SessionKeys,
    pub(super) number: u64,
}

pub(super) fn accept_stream(
    message: &ClusterMessage,
    inner: Inner,
    keys: SessionKeys,
    (purpose, number): (Purpose, u64),
    site: &ClusterName,
    rejections: &Rejections,
) -> Result<(), Rejection> {
    inner.check_stream(message, is_direct(site, message))?;
    inner.receive_stream(message, || {
        let (link, rejections) = (message.child.as_ref().unwrap_or(site).clone(), rejections.clone());
        Endpoint { keys, is_root: true, site: site.clone(), link, rejections }.codec(purpose, number)
    });
    Ok(())
}

/// Judges what came back for `site`, whose request was sealed if there is a `key`. `Ok` is the site's own word, which may
/// be that it has no answer. `path` gives the names from the root down to the site.
pub fn read_answer(
    site: &ClusterName,
    key: Option<AnswerKey>,
    mut answer: ClusterMessage,
    rejections: &Rejections,
    path: impl FnOnce() -> Vec<ClusterName>,
) -> Result<ClusterMessage, NoAnswer> {
    let opened = match (answer.head.kind, key) {
        (Kind::NO_ANSWER, _) => return read_failure(site, key.is_some(), answer, path),
        (_, None) => Ok(()),
        (Kind::SEALED, Some(AnswerKey { keys, number })) => keys
            .open_up(Purpose::Answer, number, 0, &mut answer)
            .and_then(|inner| accept_stream(&answer, inner, keys, (Purpose::Answer, number), site, rejections)),
        (_, Some(_)) => Err(Rejection::Unsealed),
    };
    match opened {
        Ok(()) => Ok(answer),
        Err(rejection) => Err(NoAnswer::maybe_run(rejections.refuse(rejection, "the answer", site, answer))),
    }
}

/// Works out who wrote a `NoAnswer` that is not sealed.
fn read_failure(
    site: &ClusterName,
    site_seals: bool,
    message: ClusterMessage,
    path: impl FnOnce() -> Vec<ClusterName>,
) -> Result<ClusterMessage, NoAnswer> {
    let relay = match &message.child {
        None => None,
        Some(link) if link == site => return Ok(message),
        Some(link) => match (&path()[..], usize::from(message.head.hops)) {
            ([_, relays @ .., _], hops) if relays.first() == Some(link) => match relays.get(hops.saturating_sub(1)) {
                None if !site_seals => return Ok(message),
                // The count of links is not proven, so a site that seals is never named by it.
                relay => relay.or(relays.last()).cloned(),
            },
            _ => Some(link.clone()),
        },
    };
    Err(NoAnswer { relay, ..message.read().unwrap_or_else(NoAnswer::maybe_run) })
}
