//! Who gets a certificate: a site with a good token, or a member with the key that the registry holds.
//!
//! Anyone on the path can replay a certificate request, so granting one twice must change nothing the second time.

use std::time::{Duration, Instant};

use super::{
    Fleet, Timestamp,
    registry::Enrolled,
    state::{State, key_text},
    types::TokenInfo,
};
use crate::{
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

impl State {
    /// The token that lets the certificate request's key take its name, or `None` if that key has it already.
    fn admission(&self, cert_request: &CertificateRequest, now: Timestamp) -> Result<Option<TokenInfo>, Reason> {
        let name = &cert_request.name;
        if name.is_root() {
            return refuse(Code::NAME_TAKEN, "the name root is the root's own; choose another with -n".into());
        }
        let holder = self.registry.get(name).filter(|record| !record.plain);
        if holder.is_some_and(|record| record.key == cert_request.key.id()) {
            return Ok(None);
        }
        let token = self.readmit(cert_request, self.token_for(cert_request, now))?;
        if self.imports.holds(name) {
            let remedy = "choose another with -n, or remove that cluster first";
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to an imported cluster; {remedy}"));
        }
        if holder.is_some() && !token.replace {
            let remedy = format!("choose another with -n, or use a token made with `--name {name} --replace`");
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to another cluster; {remedy}"));
        }
        Ok(Some(token))
    }

    fn judge(
        &mut self,
        cert_request: &CertificateRequest,
        now: Timestamp,
        cert_ttl: Duration,
    ) -> Result<Granted, Reason> {
        let (name, key, expires) = (&cert_request.name, cert_request.key.id(), now.plus(cert_ttl));
        let Some(token) = self.admission(cert_request, now)? else {
            self.registry.edit_lazily(name).into_iter().for_each(|record| record.expires = record.expires.max(expires));
            return Ok(Granted::Renewed);
        };
        let was_plain = self.registry.get(name).is_some_and(|record| record.plain);
        let earlier = self.registry.get(name).is_some() && !was_plain;

        if self.revoked.remove(&key_text(key)).is_some() {
            self.restate();
        }
        let why =
            if was_plain { "it was plain, and has enrolled" } else { "it was replaced by a cluster with a new key" };
        self.expel(name, why, now, cert_ttl);
        let mut record = Enrolled::new(key, now, expires);
        if let Some(old) = self.registry.get(name) {
            (record.labels, record.relay, record.history) = (old.labels.clone(), old.relay, old.history.clone());
        }
        record.labels.extend(token.labels);
        record.relay |= token.relay;
        if record.relay {
            self.restate();
        }
        self.registry.insert(name, record);
        self.tokens.edit(&token.id).into_iter().for_each(|token| token.info.used = token.info.used.saturating_add(1));
        Ok(if earlier { Granted::Replaced } else { Granted::Enrolled })
    }

    fn token_for(&self, cert_request: &CertificateRequest, now: Timestamp) -> Result<TokenInfo, Reason> {
        let name = &cert_request.name;
        let Some(id) = &cert_request.token_id else {
            return refuse(
                Code::STRANGER,
                format!("the root does not hold this key for {name}; enrol it with a token"),
            );
        };
        let Some(token) = self.tokens.get(id).filter(|token| cert_request.proves(&token.secret)) else {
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
    fn readmit(
        &self,
        cert_request: &CertificateRequest,
        token: Result<TokenInfo, Reason>,
    ) -> Result<TokenInfo, Reason> {
        let Some(revocation) = self.revoked.get(&key_text(cert_request.key.id())) else { return token };
        let (name, at) = (revocation.name.clone(), revocation.at);
        if name != cert_request.name {
            let remedy = "empty the data folder to enrol under another name";
            return refuse(Code::REMOVED, format!("this key was removed from the fleet as {name}; {remedy}"));
        }
        let removed =
            format!("{name} was removed from the fleet or replaced at {at}; enrol it with a token made since");
        token.ok().filter(|token| token.created >= at).ok_or_else(|| Reason::new(Code::REMOVED, removed))
    }
}

impl Fleet {
    /// The response on a sealed certificate request that `carrier` brought.
    pub(super) async fn decide(&self, signed: &[u8], carrier: &ClusterName) -> Result<Issued, Reason> {
        let cert_request = CertificateRequest::open(signed);
        if let Some(cert_request) = cert_request.as_ref().ok().filter(|cert_request| cert_request.is_dry_run) {
            return Err(self.dry_run(cert_request, carrier));
        }
        let name = cert_request.as_ref().ok().map(|cert_request| cert_request.name.clone());
        let response = async { self.grant(&cert_request?, carrier).await }.await;
        if let Err(reason) = &response {
            self.0.config.metrics.count_cert_request(reason.code.label());
            if self.0.state.lock().logged_refusals.take("refused petitions", Instant::now()) {
                let cluster = name.as_ref().map(ClusterName::as_str);
                tracing::warn!(cluster, via = %carrier, code = reason.code.label(), %reason, "refused a certificate");
            }
        }
        response
    }

    fn dry_run(&self, cert_request: &CertificateRequest, carrier: &ClusterName) -> Reason {
        if let Err(refusal) = self.leads() {
            return Reason::new(Code::NOT_LEADER, refusal.text);
        }
        let admission = self.0.state.lock().admission(cert_request, Timestamp::now());
        let reason = match admission {
            Ok(_) => Reason::new(Code::WOULD_ENROL, "this was only a check of its token, which the root would accept"),
            Err(reason) => Reason::new(Code::WOULD_REFUSE, reason.to_string()),
        };
        let (cluster, code) = (&cert_request.name, reason.code.label());
        self.0.config.metrics.count_cert_request(code);
        if self.0.state.lock().logged_refusals.take("refused petitions", Instant::now()) {
            tracing::info!(%cluster, via = %carrier, code, %reason, "checked a token without using it");
        }
        reason
    }

    async fn grant(&self, cert_request: &CertificateRequest, carrier: &ClusterName) -> Result<Issued, Reason> {
        let keys = &self.0.config.keys;
        self.leads().map_err(|refusal| Reason::new(Code::NOT_LEADER, refusal.text))?;
        let granted = self.change(|state| state.judge(cert_request, Timestamp::now(), keys.cert_ttl()))?;
        // A repeated enrolment may find its first attempt still unsaved. A renewal must outlast a failing store.
        if cert_request.token_id.is_some() {
            let unsaved =
                |refusal| Reason::new(Code::STORAGE, format!("the root cannot save the enrolment: {refusal}"));
            self.commit().await.map_err(unsaved)?;
        }
        let (cluster, token) = (&cert_request.name, cert_request.token_id.as_deref());
        match granted {
            Granted::Enrolled => tracing::info!(%cluster, via = %carrier, token, "enrolled a cluster"),
            Granted::Replaced => tracing::info!(%cluster, via = %carrier, token, "replaced a cluster"),
            Granted::Renewed => tracing::info!(%cluster, "renewed a certificate"),
        }
        self.0.config.metrics.count_cert_request(if granted == Granted::Renewed { "renewed" } else { "enrolled" });
        let authority = keys.authority();
        let certificate = authority.issue_cluster(cluster, &cert_request.key, unix_now(), keys.cert_ttl());
        Ok(Issued::new(certificate, authority.lineage()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fleet::{Span, tokens, types::NewToken},
        identity::{Authority, Key, Token},
        store::Batch,
    };

    const TTL: Duration = Duration::from_secs(1000);

    fn at(second: u64) -> Timestamp {
        Timestamp::from_unix(Duration::from_secs(second))
    }

    fn token(state: &mut State, second: u64, asked: NewToken) -> Token {
        let token = Token::generate(&Authority::generate(), None);
        let asked = NewToken { ttl: Some(Span(Duration::from_secs(100))), ..asked };
        state.tokens.insert(token.id.clone(), tokens::Stored::new(&token, asked, at(second)).unwrap());
        token
    }

    fn ask(state: &mut State, second: u64, name: &str, key: &Key, token: Option<&Token>) -> Result<Granted, Code> {
        let cert_request =
            CertificateRequest::open(&CertificateRequest::sign(&name.parse().unwrap(), key, token)).unwrap();
        state.judge(&cert_request, at(second), TTL).map_err(|reason| reason.code)
    }

    #[test]
    fn each_refusal_has_its_own_code_and_spends_nothing() {
        let state = &mut State::default();
        let once = token(state, 0, NewToken { uses: Some(1), ..NewToken::default() });
        let named = token(state, 0, NewToken { name: "b".parse().ok(), ..NewToken::default() });
        let open = token(state, 0, NewToken::default());
        let forged = Token { secret: [7; 16], ..open.clone() };
        let (a, other) = (Key::generate(), Key::generate());

        assert_eq!(ask(state, 1, "root", &a, Some(&once)), Err(Code::NAME_TAKEN));
        assert_eq!(ask(state, 1, "a", &a, Some(&once)), Ok(Granted::Enrolled));
        assert_eq!(ask(state, 1, "c", &other, Some(&once)), Err(Code::TOKEN_SPENT));
        assert_eq!(ask(state, 1, "c", &other, Some(&named)), Err(Code::TOKEN_NAME));
        assert_eq!(ask(state, 1, "c", &other, Some(&forged)), Err(Code::TOKEN_UNKNOWN));
        assert_eq!(ask(state, 100, "c", &other, Some(&open)), Err(Code::TOKEN_EXPIRED));
        assert_eq!(ask(state, 1, "a", &other, Some(&open)), Err(Code::NAME_TAKEN));
        assert_eq!(ask(state, 1, "a", &other, None), Err(Code::STRANGER));
        assert_eq!(ask(state, 1, "c", &a, None), Err(Code::STRANGER));
        assert_eq!(ask(state, 5000, "a", &a, Some(&once)), Ok(Granted::Renewed));
        assert_eq!(ask(state, 5000, "a", &a, None), Ok(Granted::Renewed));
        assert_eq!([&once, &named, &open].map(|token| state.tokens[&token.id].info.used), [1, 0, 0]);
    }

    #[test]
    fn a_replaced_key_is_revoked_and_no_replay_brings_it_back() {
        let state = &mut State::default();
        let labels = [("city".to_owned(), "oslo".to_owned())].into();
        let first = token(state, 0, NewToken { labels, relay: true, ..NewToken::default() });
        let replacing = || NewToken { name: "a".parse().ok(), replace: true, ..NewToken::default() };
        let second = token(state, 1, replacing());
        let (old, new) = (Key::generate(), Key::generate());
        assert_eq!(ask(state, 2, "a", &old, Some(&first)), Ok(Granted::Enrolled));
        assert_eq!(ask(state, 3, "a", &new, Some(&second)), Ok(Granted::Replaced));
        assert_eq!(state.registry.find("a").unwrap().labels["city"], "oslo");
        let bundle = state.take_bundle(at(3), &mut Batch::default()).unwrap();
        assert_eq!((bundle.removed, bundle.relays.len()), ([old.public().id()].into(), 1));

        for token in [None, Some(&first), Some(&second)] {
            assert_eq!(ask(state, 4, "a", &old, token), Err(Code::REMOVED));
        }
        let later = token(state, 5, NewToken::default());
        assert_eq!(ask(state, 6, "b", &old, Some(&later)), Err(Code::REMOVED));
        let back = token(state, 5, replacing());
        assert_eq!(ask(state, 6, "a", &old, Some(&back)), Ok(Granted::Replaced));
        let again = state.take_bundle(at(0), &mut Batch::default()).unwrap();
        assert_eq!(again.removed, [new.public().id()].into());
        assert_eq!(again.serial, bundle.serial + 1, "the serial grows though the clock went back");
    }
}
