//! Who gets a certificate: a site with a good token, or a member with the key that the registry holds.
//!
//! Anyone on the path can replay a certificate request, so granting one twice must change nothing the second time.

use std::time::Duration;

use super::{Backend, ClusterRecord, Core, Registry, core::revocation_key};
use crate::{
    fleet::{Timestamp, types::TokenInfo},
    identity::{CertificateRequest, Issued, unix_now},
    message::{ClusterName, Code, Reason},
};

const NEW_TOKEN: &str = "make a new one with `clustercontroller token create`";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Granted {
    Enrolled,
    Replaced,
    /// Also an enrolment that is repeated because its response was lost.
    Renewed,
}

fn refuse<T>(code: Code, text: String) -> Result<T, Reason> {
    Err(Reason::new(code, text))
}

impl Core {
    /// The token that lets the certificate request's key take its name, or `None` if that key has it already.
    fn check_enrolment(&self, request: &CertificateRequest, now: Timestamp) -> Result<Option<TokenInfo>, Reason> {
        let name = &request.name;
        if name.is_root() {
            return refuse(Code::NAME_TAKEN, "the name root is the root's own; choose another with -n".into());
        }
        let holder = self.backend(name).filter(|backend| *backend != Backend::Ote);
        if matches!(holder, Some(Backend::Tunnel { key, .. }) if key == request.key.id()) {
            return Ok(None);
        }
        let token = self.readmit(request, self.token_for(request, now))?;
        if let Some(Backend::Imported { .. }) = holder {
            let remedy = "choose another with -n, or remove that cluster first";
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to an imported cluster; {remedy}"));
        }
        if holder.is_some() && !token.replace {
            let remedy = format!("choose another with -n, or use a token made with `--name {name} --replace`");
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to another cluster; {remedy}"));
        }
        Ok(Some(token))
    }

    fn enrol(&mut self, request: &CertificateRequest, now: Timestamp, cert_ttl: Duration) -> Result<Granted, Reason> {
        let (name, key, expires) = (&request.name, request.key.id(), now.plus(cert_ttl));
        let Some(token) = self.check_enrolment(request, now)? else {
            self.tree.advance(name, expires, 0);
            return Ok(Granted::Renewed);
        };
        let earlier = self.backend(name);
        let was_plain = earlier == Some(Backend::Ote);
        self.bundle_is_stale |= self.revoked.remove(&revocation_key(key)).is_some();
        let why =
            if was_plain { "it was plain, and has enrolled" } else { "it was replaced by a cluster with a new key" };
        self.detach_and_revoke(name, why, now, cert_ttl);
        let mut record = ClusterRecord::new(Backend::Tunnel { key, expires, epoch: 0 }, now);
        if let Some(old) = self.get(name) {
            (record.labels, record.relay, record.history) = (old.labels.clone(), old.relay, old.history.clone());
        }
        record.labels.extend(token.labels);
        record.relay |= token.relay;
        self.bundle_is_stale |= record.relay;
        self.tree.insert(name, record);
        self.tokens.edit(&token.id).into_iter().for_each(|token| token.info.used = token.info.used.saturating_add(1));
        Ok(if earlier.is_some() && !was_plain { Granted::Replaced } else { Granted::Enrolled })
    }

    fn token_for(&self, request: &CertificateRequest, now: Timestamp) -> Result<TokenInfo, Reason> {
        let name = &request.name;
        let Some(id) = &request.token_id else {
            return refuse(
                Code::STRANGER,
                format!("the root does not hold this key for {name}; enrol it with a token"),
            );
        };
        let Some(token) = self.tokens.get(id).filter(|token| request.proves(&token.secret)) else {
            return refuse(
                Code::TOKEN_UNKNOWN,
                format!("the root does not know the token, or it was deleted; {NEW_TOKEN}"),
            );
        };
        let token = &token.info;
        match (&token.name, token.uses) {
            _ if now >= token.expires => {
                refuse(Code::TOKEN_EXPIRED, format!("the token {id} expired at {}; {NEW_TOKEN}", token.expires))
            }
            (Some(only), _) if only != name => refuse(
                Code::TOKEN_NAME,
                format!("the token {id} is for {only}, not {name}; use that name, or {NEW_TOKEN}"),
            ),
            (_, Some(uses)) if token.used >= uses => {
                refuse(Code::TOKEN_SPENT, format!("the token {id} is spent ({uses} of {uses} uses); {NEW_TOKEN}"))
            }
            _ => Ok(token.clone()),
        }
    }

    /// A removed key returns only by a token made since, or a replay would undo the removal; and only under its old
    /// name, as its old certificates become good again.
    fn readmit(&self, request: &CertificateRequest, token: Result<TokenInfo, Reason>) -> Result<TokenInfo, Reason> {
        let Some(revocation) = self.revoked.get(&revocation_key(request.key.id())) else { return token };
        let (name, at) = (revocation.name.clone(), revocation.at);
        if name != request.name {
            let remedy = "empty the data folder to enrol under another name";
            return refuse(Code::REMOVED, format!("this key was removed from the fleet as {name}; {remedy}"));
        }
        let removed =
            format!("{name} was removed from the fleet or replaced at {at}; enrol it with a token made since");
        token.ok().filter(|token| token.created >= at).ok_or_else(|| Reason::new(Code::REMOVED, removed))
    }
}

impl Registry {
    /// `via` is the cluster that passed the signed request up.
    pub(super) async fn handle_certificate_request(&self, signed: &[u8], via: &ClusterName) -> Result<Issued, Reason> {
        let request = CertificateRequest::open(signed);
        if let Some(request) = request.as_ref().ok().filter(|request| request.is_dry_run) {
            return Err(self.dry_run(request, via));
        }
        let name = request.as_ref().ok().map(|request| request.name.clone());
        let response = async { self.grant(&request?, via).await }.await;
        if let Err(reason) = &response {
            self.0.metrics.count_cert_request(reason.code.label());
            if self.may_log_refusal() {
                let cluster = name.as_ref().map(ClusterName::as_str);
                tracing::warn!(cluster, via = %via, code = reason.code.label(), %reason, "refused a certificate");
            }
        }
        response
    }

    fn dry_run(&self, request: &CertificateRequest, via: &ClusterName) -> Reason {
        if let Err(refusal) = self.0.term.leads() {
            return Reason::new(Code::NOT_LEADER, refusal.text);
        }
        let admission = self.read().check_enrolment(request, Timestamp::now());
        let reason = match admission {
            Ok(_) => Reason::new(Code::WOULD_ENROL, "this was only a check of its token, which the root would accept"),
            Err(reason) => Reason::new(Code::WOULD_REFUSE, reason.to_string()),
        };
        let (cluster, code) = (&request.name, reason.code.label());
        self.0.metrics.count_cert_request(code);
        if self.may_log_refusal() {
            tracing::info!(%cluster, via = %via, code, %reason, "checked a token without using it");
        }
        reason
    }

    async fn grant(&self, request: &CertificateRequest, via: &ClusterName) -> Result<Issued, Reason> {
        let keys = &self.0.keys;
        self.0.term.leads().map_err(|refusal| Reason::new(Code::NOT_LEADER, refusal.text))?;
        let granted = self.update(|core| core.enrol(request, Timestamp::now(), keys.cert_ttl()))?;
        // A repeated enrolment may find its first attempt still unsaved. A renewal must outlast a failing store.
        if request.token_id.is_some() {
            let unsaved =
                |refusal| Reason::new(Code::STORAGE, format!("the root cannot save the enrolment: {refusal}"));
            self.0.writer.commit().await.map_err(unsaved)?;
        }
        let (cluster, token) = (&request.name, request.token_id.as_deref());
        match granted {
            Granted::Enrolled => tracing::info!(%cluster, via = %via, token, "enrolled a cluster"),
            Granted::Replaced => tracing::info!(%cluster, via = %via, token, "replaced a cluster"),
            Granted::Renewed => tracing::info!(%cluster, "renewed a certificate"),
        }
        self.0.metrics.count_cert_request(if granted == Granted::Renewed { "renewed" } else { "enrolled" });
        let authority = keys.authority();
        let certificate = authority.issue_cluster(cluster, &request.key, unix_now(), keys.cert_ttl());
        Ok(Issued::new(certificate, authority.lineage()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fleet::{Span, registry::records::TokenRecord, types::NewToken, writer::Changes},
        identity::{Authority, Key, Token},
    };

    const TTL: Duration = Duration::from_secs(1000);

    fn at(second: u64) -> Timestamp {
        Timestamp::from_unix(Duration::from_secs(second))
    }

    fn token(core: &mut Core, second: u64, asked: NewToken) -> Token {
        let token = Token::generate(&Authority::generate(), None);
        let asked = NewToken { ttl: Some(Span(Duration::from_secs(100))), ..asked };
        core.tokens.insert(token.id.clone(), TokenRecord::new(&token, asked, at(second)).unwrap());
        token
    }

    fn ask(core: &mut Core, second: u64, name: &str, key: &Key, token: Option<&Token>) -> Result<Granted, Code> {
        let request = CertificateRequest::open(&CertificateRequest::sign(&name.parse().unwrap(), key, token)).unwrap();
        core.enrol(&request, at(second), TTL).map_err(|reason| reason.code)
    }

    #[test]
    fn each_refusal_has_its_own_code_and_spends_nothing() {
        let core = &mut Core::default();
        let once = token(core, 0, NewToken { uses: Some(1), ..NewToken::default() });
        let named = token(core, 0, NewToken { name: "b".parse().ok(), ..NewToken::default() });
        let open = token(core, 0, NewToken::default());
        let forged = Token { secret: [7; 16], ..open.clone() };
        let (a, other) = (Key::generate(), Key::generate());

        assert_eq!(ask(core, 1, "root", &a, Some(&once)), Err(Code::NAME_TAKEN));
        assert_eq!(ask(core, 1, "a", &a, Some(&once)), Ok(Granted::Enrolled));
        assert_eq!(ask(core, 1, "c", &other, Some(&once)), Err(Code::TOKEN_SPENT));
        assert_eq!(ask(core, 1, "c", &other, Some(&named)), Err(Code::TOKEN_NAME));
        assert_eq!(ask(core, 1, "c", &other, Some(&forged)), Err(Code::TOKEN_UNKNOWN));
        assert_eq!(ask(core, 100, "c", &other, Some(&open)), Err(Code::TOKEN_EXPIRED));
        assert_eq!(ask(core, 1, "a", &other, Some(&open)), Err(Code::NAME_TAKEN));
        assert_eq!(ask(core, 1, "a", &other, None), Err(Code::STRANGER));
        assert_eq!(ask(core, 1, "c", &a, None), Err(Code::STRANGER));
        assert_eq!(ask(core, 5000, "a", &a, Some(&once)), Ok(Granted::Renewed));
        assert_eq!(ask(core, 5000, "a", &a, None), Ok(Granted::Renewed));
        assert_eq!([&once, &named, &open].map(|token| core.tokens[&token.id].info.used), [1, 0, 0]);
    }

    #[test]
    fn a_replaced_key_is_revoked_and_no_replay_brings_it_back() {
        let core = &mut Core::default();
        let labels = [("city".to_owned(), "oslo".to_owned())].into();
        let first = token(core, 0, NewToken { labels, relay: true, ..NewToken::default() });
        let replacing = || NewToken { name: "a".parse().ok(), replace: true, ..NewToken::default() };
        let second = token(core, 1, replacing());
        let (old, new) = (Key::generate(), Key::generate());
        assert_eq!(ask(core, 2, "a", &old, Some(&first)), Ok(Granted::Enrolled));
        assert_eq!(ask(core, 3, "a", &new, Some(&second)), Ok(Granted::Replaced));
        assert_eq!(core.find("a").unwrap().labels["city"], "oslo");
        let bundle = core.take_changes(&mut Changes::default(), at(3)).unwrap();
        assert_eq!((bundle.removed, bundle.relays.len()), ([old.public().id()].into(), 1));

        for token in [None, Some(&first), Some(&second)] {
            assert_eq!(ask(core, 4, "a", &old, token), Err(Code::REMOVED));
        }
        let later = token(core, 5, NewToken::default());
        assert_eq!(ask(core, 6, "b", &old, Some(&later)), Err(Code::REMOVED));
        let back = token(core, 5, replacing());
        assert_eq!(ask(core, 6, "a", &old, Some(&back)), Ok(Granted::Replaced));
        let again = core.take_changes(&mut Changes::default(), at(0)).unwrap();
        assert_eq!(again.removed, [new.public().id()].into());
        assert_eq!(again.serial, bundle.serial + 1, "the serial grows though the clock went back");
    }
}
