//! Single sign-on: a login begins with the identity provider's word, and lasts while the provider repeats it.
//!
//! The provider's tokens stay here. A person gets a key, a certificate of minutes for it, and a secret that renews the
//! certificate. kubectl is not handed that secret.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Access,
    records::{Login, Person, Records, USUAL_TTL, no_rights},
    types::{NewLogin, Renewal, SignedIn},
};
use crate::{
    admission::Budget,
    fleet::{Refusal, Refused, Span, Timestamp},
    identity::{Certificate, Key, Peer, random_text},
    message::content::Digest,
    oidc::{self, Expected, Identity, Provider, Tokens},
    single_flight::SingleFlight,
    text,
};

/// One more ends the person's least recently renewed. Parallel CI jobs share one name.
const LOGINS_PER_PERSON: usize = 256;
/// Anyone may begin a sign-in. Renewals do not wait for these.
const SIGN_INS_AT_ONCE: usize = 32;
/// How long a login that only a new ID token can renew waits for one.
const KEPT_WITHOUT_REFRESH: Duration = Duration::from_secs(3600);

pub struct SingleSignOn {
    provider: Provider,
    sign_ins: Semaphore,
    /// A refresh token may work only once.
    confirming: SingleFlight<String, Result<(), Refusal>>,
}

impl SingleSignOn {
    pub fn new(settings: oidc::Settings) -> Self {
        let sign_ins = Semaphore::new(SIGN_INS_AT_ONCE);
        Self { provider: Provider::new(settings), sign_ins, confirming: SingleFlight::default() }
    }
}

impl From<oidc::Error> for Refusal {
    fn from(error: oidc::Error) -> Self {
        match error.code() {
            Some("authorization_pending") => Refused::Pending,
            Some("slow_down") => Refused::Overloaded,
            _ if error.is_outage() => Refused::Unavailable,
            _ => Refused::Unauthenticated,
        }
        .because(error.to_string())
    }
}

fn ended() -> Refusal {
    Refused::Unauthenticated.because("the sign-in has ended; sign in again")
}

fn digest_of(secret: &str) -> String {
    text::hex(&Digest::of(secret.as_bytes()).0)
}

impl Login {
    /// The provider has just vouched for it with an ID token that `expires` then.
    fn confirm(&mut self, expires: Timestamp, ttl: Duration) {
        let until = Timestamp::now().plus(ttl);
        (self.token_expires, self.confirmed) =
            (expires, if self.refresh_token.is_some() { until } else { until.min(expires) });
    }

    fn is_abandoned(&self) -> bool {
        let kept = if self.refresh_token.is_some() { USUAL_TTL } else { KEPT_WITHOUT_REFRESH };
        Timestamp::now() > self.confirmed.max(self.token_expires).plus(kept)
    }
}

impl Records {
    fn describe(&mut self, Identity { name, subject, groups, .. }: Identity) {
        let now = Timestamp::now();
        // The provider has given the name to somebody else.
        if self.people.get(&name).is_some_and(|person| person.subject != subject) {
            self.logins.remove_if(|login| login.user == name);
        }
        let created = self.people.get(&name).map_or(now, |person| person.created);
        self.people.insert(name, Person { subject, groups, created, expires: now.plus(USUAL_TTL) });
    }

    fn add_login(&mut self, login: Login) {
        let own = Vec::from_iter(self.logins.iter().filter(|(_, other)| other.user == login.user));
        let oldest = own.iter().min_by_key(|(_, other)| other.confirmed).filter(|_| own.len() >= LOGINS_PER_PERSON);
        if let Some(id) = oldest.map(|(id, _)| (*id).clone()) {
            self.logins.remove(&id);
        }
        self.logins.insert(login.key.id().to_hex(), login);
    }
}

impl Access {
    fn sso(&self) -> Result<&Arc<SingleSignOn>, Refusal> {
        let text = "this root has no single sign-on; start it with --oidc-issuer, or ask an admin for `user add`";
        self.sso.as_ref().ok_or_else(|| Refused::NotFound.because(text))
    }

    pub fn has_sso(&self) -> bool {
        self.sso.is_some()
    }

    /// For one step of a sign-in, which lasts while the permit is held.
    pub async fn provider(&self) -> Result<(&Provider, SemaphorePermit<'_>), Refusal> {
        let sso = self.sso()?;
        Ok((&sso.provider, sso.sign_ins.acquire().await.map_err(|_| Refusal::not_leader())?))
    }

    /// `named` is told who it is as soon as that is certain, also if they are then refused.
    pub async fn sign_in(&self, asked: NewLogin, named: impl FnOnce(&str)) -> Result<(SignedIn, Peer), Refusal> {
        let (provider, permit) = self.provider().await?;
        let (tokens, expected) = match &asked {
            NewLogin::Browser { code, verifier, redirect_uri } => {
                (provider.redeem_code(code, verifier, redirect_uri).await?, Expected::Flow(verifier))
            }
            NewLogin::DeviceCode(code) => (provider.redeem_device_code(code).await?, Expected::Anyone),
            NewLogin::IdToken(token) => {
                (Tokens { id_token: Some(token.clone()), ..Tokens::default() }, Expected::Anyone)
            }
        };
        let identity = provider.identify(&tokens, expected).await?;
        drop(permit);
        named(&identity.name);

        let key = Key::generate();
        let id = key.public().id().to_hex();
        let secret = format!("{id}.{}", random_text::<32>());
        let mut login = Login {
            user: identity.name.clone(),
            key: key.public(),
            secret_digest: digest_of(&secret),
            refresh_token: tokens.refresh_token,
            token_expires: Timestamp::default(),
            confirmed: Timestamp::default(),
        };
        login.confirm(Timestamp::from_unix(identity.expires), provider.settings.ttl);
        self.edit(|records| {
            if records.known(&identity.groups).next().is_none() {
                return Err(in_no_group(&identity, &provider.settings.groups_claim));
            }
            records.describe(identity);
            records.add_login(login);
            Ok(())
        })?;
        self.writer.commit().await?;
        let (renewal, certificate) = self.issue(&id)?;
        let peer = self.keys.member().trust().identify_certificate(&certificate, &[]).map_err(Refusal::invalid)?;
        Ok((SignedIn { key: key.to_pem(), secret, renewal }, peer))
    }

    /// The id of the login that `secret` renews, and its user.
    pub fn find_login(&self, secret: &str) -> Result<(String, String), Refusal> {
        let (id, records) = (secret.split('.').next().unwrap_or_default(), &self.state.lock().records);
        let login = records.logins.get(id).filter(|login| login.secret_digest == digest_of(secret));
        Ok((id.to_owned(), login.ok_or_else(ended)?.user.clone()))
    }

    /// A new certificate. A login that began with an ID token alone goes on with a newer one.
    pub async fn renew(&self, id: &String, id_token: Option<String>) -> Result<Renewal, Refusal> {
        let confirmed = match id_token {
            Some(_) => self.take_tokens(id, &Tokens { id_token, ..Tokens::default() }).await,
            None => self.confirm(id).await,
        };
        match confirmed {
            // What the provider said last still holds while it is down.
            Err(outage) if outage.kind == Refused::Unavailable => self.issue(id).map_err(|_| outage),
            confirmed => confirmed.and_then(|()| self.issue(id)),
        }
        .map(|(renewal, _)| renewal)
    }

    pub async fn log_out(&self, id: &str) -> Result<(), Refusal> {
        self.edit(|records| records.logins.remove(id));
        self.writer.commit_applied().await
    }

    fn issue(&self, id: &str) -> Result<(Renewal, Certificate), Refusal> {
        let (now, state) = (Timestamp::now(), self.state.lock());
        let login = state.records.logins.get(id).filter(|login| now < login.confirmed).ok_or_else(ended)?.clone();
        let role = state.records.user(&login.user).ok_or_else(|| no_rights(&login.user))?.role;
        drop(state);
        let (authority, lasts) = (self.keys.authority(), login.confirmed.since(now));
        let certificate = authority.issue_user(&login.user, &login.key, now.unix(), lasts);
        let renewal = Renewal {
            user: login.user,
            role,
            certificate: certificate.to_pem(),
            ca_certificate: authority.trust_anchor().to_pem(),
            lasts: Span(lasts),
            ends: login.refresh_token.is_none().then_some(login.token_expires),
        };
        Ok((renewal, certificate))
    }

    /// For a dashboard's session, which has no certificate to renew, and may have been idle for long.
    pub async fn confirm_if_lapsed(&self, peer: &Peer) -> Result<(), Refusal> {
        let id = peer.credential.key.to_hex();
        let has_lapsed = self.state.lock().records.logins.get(&id).is_some_and(|it| it.confirmed <= Timestamp::now());
        if has_lapsed { self.confirm(&id).await } else { Ok(()) }
    }

    /// Asks the provider again, unless over half of the time is left.
    async fn confirm(&self, id: &str) -> Result<(), Refusal> {
        let (access, own_id) = (self.clone(), id.to_owned());
        let confirming = self.sso()?.confirming.run(id.to_owned(), async move { access.refresh(&own_id).await });
        confirming.await.unwrap_or_else(|| Err(Refusal::not_leader()))
    }

    async fn refresh(&self, id: &String) -> Result<(), Refusal> {
        let (provider, now) = (&self.sso()?.provider, Timestamp::now());
        let (login, ttl) =
            (self.state.lock().records.logins.get(id).cloned().ok_or_else(ended)?, provider.settings.ttl);
        let refresh_token = match login.refresh_token {
            _ if login.confirmed.since(now) > ttl / 2 => return Ok(()),
            Some(refresh_token) => refresh_token,
            None if now < login.token_expires => {
                let records = &mut self.state.lock().records;
                return records.logins.edit_lazily(id).map(|it| it.confirm(it.token_expires, ttl)).ok_or_else(ended);
            }
            None => return Err(ended()),
        };
        self.term.leads()?;
        let refreshed = async {
            let tokens = provider.refresh(&refresh_token).await?;
            // The old one is spent, whatever else fails.
            if let (Some(login), Some(next)) = (self.state.lock().records.logins.edit(id), &tokens.refresh_token) {
                login.refresh_token = Some(next.clone());
            }
            self.take_tokens(id, &tokens).await
        };
        let refreshed = refreshed.await;
        if let Some(refusal) = refreshed.as_ref().err().filter(|it| it.kind == Refused::Unauthenticated) {
            tracing::info!(user = login.user, cause = %refusal, "a sign-in ended");
            self.edit(|records| records.logins.remove(id));
        }
        refreshed
    }

    async fn take_tokens(&self, id: &String, tokens: &Tokens) -> Result<(), Refusal> {
        let provider = &self.sso()?.provider;
        let earlier = {
            let records = &self.state.lock().records;
            let Login { user, token_expires, .. } = records.logins.get(id).ok_or_else(ended)?;
            let Person { subject, groups, .. } = records.people.get(user).cloned().ok_or_else(ended)?;
            Identity { name: user.clone(), subject, groups, expires: token_expires.unix() }
        };
        let identity = provider.identify(tokens, Expected::Same(&earlier)).await?;
        self.edit(|records| {
            let login = records.logins.edit(id).ok_or_else(ended)?;
            login.confirm(Timestamp::from_unix(identity.expires), provider.settings.ttl);
            records.describe(identity);
            Ok::<_, Refusal>(())
        })?;
        // People stay signed in while the store is full.
        let _ = self.writer.commit().await;
        Ok(())
    }

    /// Renews the logins of those who have a connection open, as a watch or a shell cannot show a new certificate.
    pub(in crate::fleet) async fn maintain_logins(self, connections: Budget) {
        let ttl = self.sso.as_ref().map_or(USUAL_TTL, |sso| sso.provider.settings.ttl);
        if let Some(sso) = &self.sso
            && let Err(cause) = sso.provider.check().await
        {
            tracing::warn!(%cause, "single sign-on does not work now; each sign-in tries again");
        }
        loop {
            tokio::time::sleep((ttl / 16).min(Duration::from_secs(30))).await;
            let sessions = {
                let state = &mut *self.state.lock();
                state.records.logins.prune(Login::is_abandoned);
                state.records.people.prune(|person| person.expires < Timestamp::now());
                let signed_in = state.sessions.iter().filter(|(_, session)| oidc::is_signed_in(&session.peer.name));
                Vec::from_iter(signed_in.map(|(key, session)| (key.to_hex(), session.caller.owner())))
            };
            for (id, _) in sessions.into_iter().filter(|(_, owner)| connections.held_by(owner) > 0) {
                let access = self.clone();
                self.term.spawn(async move { drop(access.confirm(&id).await) });
            }
        }
    }
}

fn in_no_group(Identity { name, groups, .. }: &Identity, claim: &str) -> Refusal {
    Refused::Forbidden.because(match &groups[..] {
        [] => format!(
            "{name} is in no group, as the provider sends no claim \"{claim}\" for them; have it send one, or give the \
             root another --oidc-groups-claim"
        ),
        _ => format!(
            "{name} is in no group that has rights here; ask an admin for `group add` with one of theirs: {}",
            text::first_of(groups, 10)
        ),
    })
}
