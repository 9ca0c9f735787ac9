//! `login` and `logout`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::callback::Callback;
use crate::{
    api::types::{
        BrowserFlow, DeviceFlow, LOGIN, LOGIN_BROWSER, LOGIN_DEVICE, LOGOUT, LoginSecret, NewBrowserFlow, NewLogin,
        Problem, Renewal, SignedIn,
    },
    cli::{
        client::{
            self, CREDENTIALS_VARIABLE, Client, MAX_REDIRECTS, Refused, USUAL_TIMEOUT,
            login::{self, Login},
        },
        env, file,
        output::{self, Output},
        ui,
    },
    daemon::Usage,
    identity::external::{Authorities, ServerKind, TlsClient},
    limits::MIB,
    net::Address,
    shim::WebClient,
    text,
};

const DEFAULT_API_PORT: u16 = 8289;
const BROWSER_DEADLINE: Duration = Duration::from_secs(600);
/// RFC 8628 adds this to the pause when the provider says to slow down.
const SLOWER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The root's operator API, as HOST[:PORT] or an https:// URL [default: that of the last login]
    #[arg(value_parser = root)]
    root: Option<Address>,
    /// The CA of the root's certificate [default: the system's, and those of the last login there]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Confirm with a code on another device, for a machine without a browser
    #[arg(long)]
    device: bool,
    /// Sign in with the ID token in this file, as a CI job does. The file is read again for each renewal
    #[arg(long, value_name = "FILE", conflicts_with = "device")]
    id_token_file: Option<PathBuf>,
    /// The port on 127.0.0.1 that the browser returns to; 0 picks one
    #[arg(long, default_value = "8285", conflicts_with_all = ["device", "id_token_file"])]
    port: u16,
    /// Only print the provider's link, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct File {
    /// Where the login is kept [default: ~/.config/clustercontroller/login.json] [env: CLUSTERCONTROLLER_CREDENTIALS]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
}

impl File {
    fn path(self) -> Result<PathBuf, Usage> {
        let path = self.credentials.or_else(|| env::path(CREDENTIALS_VARIABLE)).or_else(login::usual_path);
        path.ok_or_else(|| Usage("this user has no home folder to keep a login in; give --credentials FILE".into()))
    }
}

fn root(given: &str) -> Result<Address, String> {
    match given.contains("://") {
        true => client::address_of(given).ok_or_else(|| "write https://HOST[:PORT], or HOST[:PORT]".to_owned()),
        false => Address::with_default_port(given, DEFAULT_API_PORT).map_err(|error| error.to_string()),
    }
}

/// The root, for someone who has no credentials yet, and so checks it by its host name.
struct Root {
    address: Address,
    web: WebClient,
}

impl Root {
    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        let (mut server, body) = (self.address.clone(), Bytes::from(serde_json::to_vec(body)?));
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::post(format!("https://{server}{path}")).body(body.clone())?;
            let exchange = async {
                let (head, body) = self.web.send(request, &format!("the root at {server}")).await?.into_parts();
                anyhow::Ok((head, Limited::new(body, MIB).collect().await.map_err(|error| anyhow!(error))?.to_bytes()))
            };
            let silent = |_| anyhow!("the root at {server} does not answer; check its process and the network");
            let (head, reply) = timeout(USUAL_TIMEOUT, exchange).await.map_err(silent)??;
            let location = head.headers.get(header::LOCATION).and_then(|it| client::address_of(it.to_str().ok()?));
            match location.filter(|_| head.status == StatusCode::TEMPORARY_REDIRECT) {
                Some(leader) => server = leader,
                None if head.status.is_success() => return client::parse(&reply),
                None if serde_json::from_slice::<Problem>(&reply).is_err() => {
                    bail!("{server} answers {}, and not as a root does; give the root's operator API", head.status)
                }
                None => return Err(client::refusal(head.status, &reply)),
            }
        }
        bail!("the roots redirect to each other, last to {server}; give each root its own --api-advertise")
    }

    async fn sign_in_by_browser(&self, port: u16, opens: bool) -> anyhow::Result<SignedIn> {
        let callback = Callback::listen(port).await?;
        let redirect_uri = callback.uri()?;
        let BrowserFlow { url, state, verifier } =
            self.post(LOGIN_BROWSER, &NewBrowserFlow { redirect_uri: redirect_uri.clone() }).await?;
        output::note(format_args!(
            "Sign in with a browser on this machine, or else use --device:\n  {}",
            output::harmless(&url)
        ));
        if opens {
            ui::open(&url);
        }
        let late =
            |_| anyhow!("the browser has not come back; check that the provider allows the redirect to {redirect_uri}");
        let (code, page) = timeout(BROWSER_DEADLINE, callback.code(&state)).await.map_err(late)?;
        let signed_in: anyhow::Result<SignedIn> =
            async { self.post(LOGIN, &NewLogin::Browser { code: code?, verifier, redirect_uri }).await }.await;
        page.show(match &signed_in {
            Ok(signed_in) => format!("You are signed in as {}. You can close this tab.", signed_in.renewal.user),
            Err(error) => format!("You are not signed in: {error}"),
        })
        .await;
        signed_in
    }

    async fn sign_in_by_device(&self) -> anyhow::Result<SignedIn> {
        let DeviceFlow { url, user_code, device_code, interval_seconds, expires_seconds } =
            self.post(LOGIN_DEVICE, &json!({})).await?;
        output::note(format_args!(
            "On any device, open this and confirm the code {}:\n  {}",
            text::line(&user_code),
            text::line(&url)
        ));
        let (start, mut pause) = (Instant::now(), Duration::from_secs(interval_seconds.clamp(1, 60)));
        while start.elapsed().as_secs() < expires_seconds {
            sleep(pause).await;
            let tried = self.post(LOGIN, &NewLogin::DeviceCode(device_code.clone())).await;
            match tried.as_ref().err().and_then(|error| error.downcast_ref::<Refused>()).map(|it| it.code.as_str()) {
                Some("pending" | "not_leader") => {}
                Some("overloaded") => pause += SLOWER,
                _ => return tried,
            }
        }
        bail!("the code has expired; run this again")
    }
}

pub async fn login(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { root, ca_file, device, id_token_file, port, no_open, file, output } = arguments;
    let path = file.path()?;
    let is_other_file = |text: String| !text.trim().is_empty() && !text.contains("\"loginVersion\"");
    if path.exists() && file::read_text(&path).map_or(true, is_other_file) {
        let text = format!("{} holds something other than a login; give another --credentials", path.display());
        return Err(Usage(text).into());
    }
    let last = Login::read(&path);
    let address = root.or(last.as_ref().map(|last| last.server.clone()));
    let address = address.ok_or_else(|| Usage("no root is named; run `clustercontroller login HOST[:PORT]`".into()))?;
    let last = last.filter(|last| last.server == address);
    let ca_file = ca_file.map(std::path::absolute).transpose()?;
    let ca_file = ca_file.or_else(|| last.as_ref()?.ca_file.clone().filter(|file| file.is_file()));
    let web = match &ca_file {
        Some(ca_file) => {
            let authorities = file::read_authorities(ca_file).map_err(|fault| Usage(format!("--ca-file: {fault}")))?;
            WebClient::new(Some(
                TlsClient::new(ServerKind::Web("--ca-file"), Authorities::Pem(&authorities), None).map_err(Usage)?,
            ))
        }
        None => WebClient::trusting(last.map(|last| last.renewal.ca_certificate), "--ca-file").await,
    };
    let id_token_file = id_token_file.map(|file| if file.as_os_str() == "-" { "/dev/stdin".into() } else { file });
    let (root, id_token_file) = (Root { address, web }, id_token_file.map(std::path::absolute).transpose()?);
    let signed_in = match &id_token_file {
        Some(file) => {
            let token = login::read_id_token(file).map_err(|error| Usage(text::causes(error.as_ref())))?;
            root.post(LOGIN, &NewLogin::IdToken(token)).await?
        }
        None if device => root.sign_in_by_device().await?,
        None => root.sign_in_by_browser(port, !no_open).await?,
    };
    // A pipe, such as standard input, cannot be read again.
    let id_token_file = id_token_file.filter(|file| file.is_file() && !file.starts_with("/dev"));
    let login = Login { ca_file, ..Login::new(root.address, signed_in, id_token_file) };
    login.save(&path)?;

    let Renewal { user, role, ends, .. } = &login.renewal;
    let shown = json!({"user": user, "role": role, "server": login.server, "ends": ends, "credentials": path.display().to_string()});
    output.show(&shown, || format!("signed in to {} as {} ({role})", login.server, text::line(user)))?;
    if let Some(ends) = ends {
        let remedy = if login.id_token_file.is_some() {
            "unless the file has a newer token by then"
        } else {
            "as there is no refresh token"
        };
        output::note(format_args!("the login ends at {ends}, {remedy}"));
    }
    if Some(&path) == login::usual_path().as_ref() && env::path("CLUSTERCONTROLLER_DATA_DIR").is_some() {
        output::warn("commands use the admin's credentials in $CLUSTERCONTROLLER_DATA_DIR while that is set");
    }
    Ok(())
}

pub async fn logout(file: File) -> anyhow::Result<()> {
    let path = file.path()?;
    let Some(Login { server, secret, .. }) = Login::read(&path) else {
        output::note(format_args!("there is no login in {}", path.display()));
        return Ok(());
    };
    let client = Client::from_file(path.clone());
    // First, so that this machine forgets it even if the root is out of reach.
    std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    match client?.post_as_is::<()>(&server, LOGOUT, &LoginSecret { secret, id_token: None }).await {
        Err(error) if error.downcast_ref::<Refused>().is_none_or(|it| it.status != StatusCode::UNAUTHORIZED) => {
            output::warn(format!(
                "the root has not ended the login, so a copy of it would still work: {}",
                text::causes(error.as_ref())
            ));
        }
        _ => {}
    }
    output::note("signed out");
    Ok(())
}
