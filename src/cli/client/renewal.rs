//! Keeps the certificate of a login current, before each call.

use anyhow::Context;
use http::{Request, StatusCode};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Client, Credentials, Refused, checked, json,
    login::{self, Login},
};
use crate::{
    api::types::{LOGIN, LOGIN_RENEW, LoginSecret, NewLogin, Timestamp},
    cli::output,
    net::Address,
    text,
};

impl Client {
    /// The login as it is after a renewal at `server`, if one was due. `None` for other credentials.
    pub async fn current_login(&self, server: &Address) -> anyhow::Result<Option<Login>> {
        let (mut held, path) = (self.login.lock().await, &self.credentials.path);
        let Some(login) = held.as_mut().filter(|login| login.is_due()) else { return Ok(held.clone()) };
        // Another command may have renewed it.
        let saved = Login::read(path).filter(|saved| saved.secret == login.secret);
        let newest = saved.clone().filter(|saved| !saved.is_due());
        *login = match newest {
            Some(newest) => newest,
            None => {
                let renewed = Box::pin(self.renew(server, login)).await?;
                // After `logout`, or a `login` as somebody else, the file is not this login's any more.
                if let Some(Err(error)) = saved.map(|_| renewed.save(path)) {
                    output::warn(text::causes(error.as_ref()));
                }
                renewed
            }
        };
        *self.tls.lock() = Credentials::of_login(login.clone(), path).tls()?.into();
        Ok(held.clone())
    }

    async fn renew(&self, server: &Address, login: &Login) -> anyhow::Result<Login> {
        let id_token = login.id_token_file.as_deref().map(login::read_id_token).transpose()?;
        let asked = LoginSecret { secret: login.secret.clone(), id_token: id_token.clone() };
        let error = match self.post_as_is(server, LOGIN_RENEW, &asked).await {
            Ok(renewal) => return Ok(Login { renewal, received: Timestamp::now(), ..login.clone() }),
            Err(error) if error.downcast_ref::<Refused>().is_some_and(|it| it.status == StatusCode::UNAUTHORIZED) => {
                error
            }
            Err(error) => return Err(error),
        };
        let Some(id_token) = id_token else {
            let (user, root) = (text::line(&login.renewal.user), &login.server);
            return Err(error).context(format!("{user} must run `clustercontroller login {root}`"));
        };
        // The root may have forgotten the login, and a token is all that a new one takes.
        let signed_in = self.post_as_is(server, LOGIN, &NewLogin::IdToken(id_token)).await?;
        Ok(Login {
            ca_file: login.ca_file.clone(),
            ..Login::new(login.server.clone(), signed_in, login.id_token_file.clone())
        })
    }

    /// For the routes that need no certificate, and so no renewal.
    pub async fn post_as_is<T: DeserializeOwned>(
        &self,
        server: &Address,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        let request = Request::post(path).body(serde_json::to_vec(body)?.into())?;
        json(checked(self.exchange(server.clone(), request).await?).await?).await
    }
}
