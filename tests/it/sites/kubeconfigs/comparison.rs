//! Gives each kubeconfig of a table to kubectl, to a site and to an import, and reports every row that ends otherwise
//! than the table says. Where kubectl and a site both get in, they must be the same user.

use std::sync::atomic::{AtomicUsize, Ordering};

use regex::Regex;

use super::{pki::Pki, whoami};
use crate::support::*;

const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// By kubectl and by us.
    Accepted,
    /// By both, and our error holds this.
    Refused(&'static str),
    /// The oracle refuses it, for a reason that docs/networks.md or docs/requests.md says that we do not share.
    OnlyWeAccept,
    /// Our error holds this.
    OnlyWeRefuse(&'static str),
}

impl Verdict {
    /// Whether kubectl, or curl, accepts it.
    pub fn by_the_oracle(self) -> bool {
        matches!(self, Self::Accepted | Self::OnlyWeRefuse(_))
    }

    pub fn cause(self) -> Option<&'static str> {
        match self {
            Self::Refused(cause) | Self::OnlyWeRefuse(cause) => Some(cause),
            Self::Accepted | Self::OnlyWeAccept => None,
        }
    }
}

pub struct Row {
    name: String,
    verdict: Verdict,
    /// One is given with `-k`, and several in `$KUBECONFIG`.
    files: Vec<String>,
    variables: Vec<(&'static str, String)>,
    /// What the import's error must hold, where that differs from the site's.
    import_cause: Option<&'static str>,
    only_doctor: bool,
}

impl Row {
    /// For kubectl and the site. The root cannot be given it, so there is no import.
    pub fn env(&mut self, name: &'static str, value: impl ToString) -> &mut Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn runs_a_program(&mut self) -> &mut Self {
        self.import_cause = Some("could run a program on the root");
        self
    }

    /// `doctor` stands in for the site and the import, at a third of the cost, where only the handshake matters.
    pub fn only_doctor(&mut self) {
        self.only_doctor = true;
    }
}

pub struct Table<'a> {
    pub lab: &'static Lab,
    pub root: Controller,
    pub pki: &'a Pki,
    /// Lets sites enrol.
    pub token: String,
    /// Nothing listens there.
    pub closed: Port,
    rows: Vec<Row>,
}

impl<'a> Table<'a> {
    pub fn new(lab: &'static Lab, pki: &'a Pki) -> Self {
        let root = Controller::root(&[]);
        Self { lab, pki, token: root.token(&[]), root, closed: Port::claim(), rows: Vec::new() }
    }

    /// The kubeconfig is written beside the certificates, which is not where anything runs.
    pub fn row(&mut self, name: &str, verdict: Verdict, kubeconfig: impl AsRef<[u8]>) -> &mut Row {
        let file = self.pki.write(&format!("config-{}", self.rows.len()), kubeconfig);
        self.row_of_files(name, verdict, &[&file])
    }

    pub fn row_of_files(&mut self, name: &str, verdict: Verdict, files: &[&str]) -> &mut Row {
        let (name, files) = (name.to_owned(), files.iter().map(ToString::to_string).collect());
        self.rows.push(Row { name, verdict, files, variables: Vec::new(), import_cause: None, only_doctor: false });
        self.rows.last_mut().unwrap()
    }

    #[track_caller]
    pub fn compare(&self) {
        check_all(&self.rows, |index, worker, row| {
            let cause = row.verdict.cause();
            let mut ours = Vec::new();
            if row.only_doctor {
                ours.push(("doctor", self.doctor(row), cause));
            } else {
                ours.push(("the site", self.site(row, &format!("site-{index}")), cause));
                if row.files.len() == 1 && row.variables.is_empty() {
                    ours.push((
                        "the import",
                        self.import(row, &format!("import-{worker}")),
                        row.import_cause.or(cause),
                    ));
                }
            }
            // Last, since it writes a renewed token into the file.
            let kubectl = self.kubectl(row);
            let mut faults = Vec::new();
            if kubectl.is_ok() != row.verdict.by_the_oracle() {
                faults.push(format!("kubectl: {kubectl:?}"));
            }
            for (who, outcome, cause) in ours {
                let is_other_user = !row.only_doctor
                    && outcome.as_ref().is_ok_and(|ours| kubectl.as_ref().is_ok_and(|its| its != ours));
                if is_other_user || !is_as_expected(&outcome, cause) {
                    faults.push(format!("{who}: {outcome:?}"));
                }
            }
            faults.iter().map(|fault| format!("{} ({:?}): {fault}", row.name, row.verdict)).collect()
        });
    }

    fn kubectl(&self, row: &Row) -> Result<String, String> {
        let mut kubectl = self.lab.program("kubectl");
        kubectl.args(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]);
        // Or it would try localhost:8080 when it finds no server.
        kubectl.env("KUBERNETES_MASTER", self.closed.to_string());
        let run = run(kubectl.env("KUBECONFIG", row.files.join(":")).envs(row.variables.iter().cloned())).success();
        run.map(|run| run.ok().rsplit(':').next().unwrap().to_owned()).map_err(|run| run.stderr)
    }

    fn configure(row: &Row, mut controller: Controller) -> Controller {
        controller.variables.remove("CLUSTERCONTROLLER_KUBE_CONFIG");
        controller.variables.extend(row.variables.iter().map(|(name, value)| (name.to_string(), value.into())));
        match &row.files[..] {
            [file] => controller.with(&["-k", file]),
            files => controller.env("KUBECONFIG", files.join(":")),
        }
    }

    fn doctor(&self, row: &Row) -> Result<String, String> {
        doctor(&Self::configure(row, Controller::new("root")))
    }

    fn site(&self, row: &Row, name: &str) -> Result<String, String> {
        let site = Controller::site(name, &self.root.tunnel, &self.token).with(&["--inventory", "none"]);
        let mut site = Self::configure(row, site);
        site.spawn();
        eventually(&format!("{} to start or end", row.name), || !site.is_running() || site.readiness().is_ok());
        if !site.is_running() {
            return Err(site.finish().fails(2, "kubeconfig").stderr.clone());
        }
        let is_the_sites_own = |error: &str| error.contains("Kubernetes API") || error.contains("kubeconfig");
        eventually(&format!("{} to answer", row.name), || match whoami(&self.root, name) {
            Ok(user) => Ok(Ok(user)),
            // A request gets the server's own 401. Doctor and the cluster's health explain it.
            Err(results) if results.first().is_some_and(|it| it["code"] == 401) => {
                Ok(Err(self.doctor(row).unwrap_err()))
            }
            Err(results) => match results.first() {
                Some(it) if it["error"].as_str().is_none_or(is_the_sites_own) => Ok(Err(it.to_string())),
                _ => Err(results),
            },
        })
    }

    fn import(&self, row: &Row, name: &str) -> Result<String, String> {
        let import = self.root.cli(&["cluster", "import", name, "--replace", "-o", "json", "-k", &row.files[0]]);
        let cluster = import.success().map_err(|run| run.stderr)?.json();
        if cluster["online"] != true {
            return Err(cluster["reason"].to_string());
        }
        whoami(&self.root, name).map_err(|results| serde_json::to_string(&results).unwrap())
    }
}

/// The error is the detail of the first step that fails.
pub fn doctor(controller: &Controller) -> Result<String, String> {
    let report = run(&mut controller.command(&["doctor", "-o", "json"])).json();
    report["firstFailure"]["detail"].as_str().map_or(Ok("passes".into()), |detail| Err(detail.to_owned()))
}

/// A refusal must give its cause, and neither secrets nor what only a programmer can read.
pub fn is_as_expected(outcome: &Result<String, String>, cause: Option<&str>) -> bool {
    static RAW: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        let (bytes, oid, base64) = (r"\[(0x)?[0-9a-f]+, ", r"\d+(\.\d+){4}", r"[A-Za-z0-9+]{40}");
        Regex::new(&format!(r"{bytes}|{oid}|{base64}|[A-Z][a-z]+[A-Z][a-z]+[({{]|invalid peer|fatal alert")).unwrap()
    });
    match (outcome, cause) {
        (Ok(_), None) => true,
        (Err(error), Some(cause)) => error.contains(cause) && !RAW.is_match(error),
        _ => false,
    }
}

/// Checks a few rows at a time. `check` is also told the row's index and the worker's, and gives what is wrong.
#[track_caller]
pub fn check_all<R: Sync>(rows: &[R], check: impl Fn(usize, usize, &R) -> Vec<String> + Sync) {
    let next = AtomicUsize::new(0);
    let work = |worker| {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let mine = indexes.map_while(|index| Some(check(index, worker, rows.get(index)?)));
        mine.flatten().collect::<Vec<_>>()
    };
    let faults: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|worker| scope.spawn(move || work(worker))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(
        !rows.is_empty() && faults.is_empty(),
        "{} faults in {} rows:\n{}",
        faults.len(),
        rows.len(),
        faults.join("\n")
    );
}
