//! Join tokens: making, listing and deleting them.

use std::time::Duration;

use super::{Backend, Core, Registry, core::check_labels, records::TokenRecord};
use crate::{
    fleet::{
        Refusal, Refused, Span, Timestamp,
        types::{CreatedToken, NewToken, TokenInfo},
    },
    identity::Token,
    message::ClusterName,
};

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 3600);
/// So that a site with an old token is told that it has expired, not that it is unknown.
pub const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(7 * 24 * 3600);

impl TokenRecord {
    pub fn new(token: &Token, asked: NewToken, now: Timestamp) -> Result<Self, Refusal> {
        let NewToken { ttl, uses, name, replace, relay, labels } = asked;
        let Span(ttl) = ttl.unwrap_or(Span(DEFAULT_TTL));
        let fault = if ttl.is_zero() {
            Some("a token with a ttl of 0 could never be used; give one such as 24h")
        } else if uses == Some(0) {
            Some("a token with 0 uses could never be used; give 1 or more, or no limit")
        } else if name.as_ref().is_some_and(ClusterName::is_root) {
            Some("the name root is the root's own; choose another for a site")
        } else if replace && name.is_none() {
            Some("a token can replace only the cluster that it names; give it a name")
        } else {
            None
        };
        fault.map_or(Ok(()), |fault| Err(Refusal::invalid(fault)))?;
        check_labels(&labels)?;
        let (id, expires) = (token.id.clone(), now.plus(ttl));
        let info = TokenInfo { id, created: now, expires, uses, used: 0, name, replace, relay, labels };
        Ok(Self { secret: token.secret, info })
    }
}

impl Core {
    /// What the token seems to allow and does not. It is still made, as removing the name's holder makes it good.
    fn token_warnings(&self, token: &TokenInfo) -> Vec<String> {
        let Some(name) = &token.name else { return Vec::new() };
        let until = format!("so no site can join with this token until `cluster remove {name}`");
        let mut warnings = Vec::new();
        if let Some(Backend::Imported { .. }) = self.backend(name) {
            warnings.push(format!("{name} is an imported cluster, {until}"));
        } else if !token.replace && matches!(self.backend(name), Some(Backend::Tunnel { .. })) {
            warnings.push(format!("{name} is enrolled already, {until}; to take its name, give --replace"));
        }
        if let Some(uses @ 2..) = token.uses {
            let further =
                if token.replace { "cuts off the earlier site" } else { "works only once the earlier site is removed" };
            warnings.push(format!(
                "only one site at a time can be {name}, so each further use {further}; for {uses} sites, give no name"
            ));
        }
        warnings
    }
}

impl Registry {
    pub async fn create_token(&self, asked: NewToken) -> Result<CreatedToken, Refusal> {
        let token = Token::generate(&self.0.keys.authority(), asked.name.clone());
        let stored = TokenRecord::new(&token, asked, Timestamp::now())?;
        let info = stored.info.clone();
        // The cluster that the token replaces keeps its labels, beside the token's.
        if let Some(mut replaced) =
            info.name.as_ref().filter(|_| info.replace).and_then(|name| self.read().get(name).cloned())
        {
            replaced.labels.extend(info.labels.clone());
            check_labels(&replaced.labels)?;
        }
        let warnings = self.read().token_warnings(&info);
        self.update(|core| core.tokens.insert(token.id.clone(), stored));
        self.0.writer.commit().await.inspect_err(|_| _ = self.update(|core| core.tokens.remove(&token.id)))?;
        Ok(CreatedToken { token: token.reveal(), address: self.0.advertise.clone(), warnings, info })
    }

    /// Oldest first.
    pub fn tokens(&self) -> Vec<TokenInfo> {
        let mut tokens: Vec<_> = self.read().tokens.values().map(|token| token.info.clone()).collect();
        tokens.sort_by_key(|token| token.created);
        tokens
    }

    pub async fn delete_token(&self, id: &str) -> Result<(), Refusal> {
        // The id is not repeated, as it may be a whole token that was given by mistake.
        let unknown = || Refused::NotFound.because("no token has that id; see `clustercontroller token list`");
        self.update(|core| core.tokens.remove(id)).ok_or_else(unknown)?;
        self.0.writer.commit_applied().await
    }
}
