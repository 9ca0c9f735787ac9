//! What only the root does: the registry, enrolment, users, and sending requests to the clusters.
//!
//! A [`Fleet`] lives for one term of leadership. All its state is in memory behind one lock, which is never held across
//! an await, and `writer` carries changes to the store. Nothing is acknowledged before it is durable.

mod audit;
mod budgets;
mod caller;
mod clusters;
mod enrolment;
mod exchange;
mod fan_out;
mod imports;
pub mod inventory;
mod keys;
mod metrics;
mod plain;
mod refusal;
mod registry;
mod reports;
mod request;
pub mod resources;
mod roots;
mod rotation;
mod selection;
mod state;
mod subscription;
mod table;
pub mod tasks;
mod time;
mod tokens;
pub mod types;
mod upkeep;
mod users;
mod window;
mod writer;

use std::sync::Arc;

pub use audit::Audit;
pub use budgets::Budgets;
pub use caller::{Access, Caller};
pub use fan_out::{Outcome, Outcomes, Pace};
pub use keys::{AdminFile, Keys, admin_kubeconfig, authority_in, load_authority};
pub use metrics::Metrics;
use parking_lot::Mutex;
pub use refusal::{Refusal, Refused};
pub use request::check_request;
pub use roots::stay_listed;
pub use time::{Span, Timestamp};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::{exchange::Exchanges, state::State, subscription::Subscribers, tasks::Tasks, writer::Writer};
use crate::{
    channel::{Down, LinkId, UpperHalf},
    message::{ClusterName, KeyId, payload::Path},
    net::Address,
    services::Services,
    store::{Store, StoreError},
};

/// The root has no link up, so all that it sends down comes from this one.
const LINK: LinkId = LinkId(0);

pub struct Config {
    pub store: Arc<dyn Store>,
    pub keys: Keys,
    pub local: Services,
    pub advertise: Option<Address>,
    pub api_advertise: Address,
    pub max_answer: u64,
    /// Whether plain OTE-Stack clusters may join.
    pub insecure: bool,
    /// Whether the lease still holds, asked right before each dispatch.
    pub leads: Arc<dyn Fn() -> bool + Send + Sync>,
    pub metrics: Metrics,
}

struct Shared {
    config: Config,
    state: Mutex<State>,
    writer: Writer,
    budgets: Budgets,
    exchanges: Exchanges,
    answer_room: fan_out::Room,
    spare_window: window::Spare,
    subscribers: Subscribers,
    row_subscribers: Subscribers,
    tasks: Tasks,
    inventory: inventory::Inventory,
    down: mpsc::Sender<Down>,
    started: Timestamp,
    ended: CancellationToken,
}

#[derive(Clone)]
pub struct Fleet(Arc<Shared>);

impl Fleet {
    /// Loads the fleet and publishes a new trust bundle. It runs until [`Fleet::stop`].
    pub async fn start(config: Config, half: UpperHalf) -> Result<Self, StoreError> {
        config.keys.reload().await?;
        let started = Timestamp::now();
        let fleet = Self(Arc::new(Shared {
            state: Mutex::new(State::load(&*config.store, started).await?),
            tasks: Tasks::load(&config.store).await?,
            inventory: Default::default(),
            writer: Writer::default(),
            budgets: Budgets::default(),
            exchanges: Exchanges::default(),
            answer_room: fan_out::Room::for_all(),
            spare_window: Default::default(),
            subscribers: Subscribers::default(),
            row_subscribers: Subscribers::default(),
            down: half.edge_to_cluster,
            started,
            ended: CancellationToken::new(),
            config,
        }));
        let names = vec![ClusterName::root()];
        fleet.0.config.local.shim().set_path(names.clone());
        let path = Path { names, address: fleet.0.config.advertise.clone(), ..Path::default() };
        for item in [Down::Attached(LINK), Down::Path(path)] {
            let _ = fleet.0.down.send(item).await;
        }
        fleet.change(State::restate);
        fleet.first_write().await;
        fleet.spawn(fleet.clone().keep_writing());
        fleet.spawn(fleet.clone().receive(half.cluster_to_edge));
        fleet.spawn(fleet.clone().keep_house());
        fleet.spawn(fleet.clone().resume_imports());
        fleet.spawn(tasks::run(fleet.clone()));
        fleet.spawn(fleet.clone().keep_inventory());
        fleet.0.config.metrics.gauges.show(&fleet);
        Ok(fleet)
    }

    /// Ends the term, after saving what is left if the lease still holds.
    pub async fn stop(&self) {
        tokio::join!(self.last_write(), self.last_inventory_write());
        self.0.ended.cancel();
        self.0.exchanges.clear();
        self.end_imports();
        self.0.config.metrics.count_clusters(0, 0);
    }

    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Runs `work` until it or the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work: futures::future::BoxFuture<'static, ()> = Box::pin(work);
        tokio::spawn(self.0.ended.clone().run_until_cancelled_owned(work));
    }

    pub fn leads(&self) -> Result<(), Refusal> {
        if !self.0.ended.is_cancelled() && (self.0.config.leads)() { Ok(()) } else { Err(Refusal::not_leader()) }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.config.store
    }

    pub fn budgets(&self) -> &Budgets {
        &self.0.budgets
    }

    pub fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    /// The last epoch of each cluster, for routing to start from.
    pub fn epochs(&self) -> Vec<(ClusterName, KeyId, u64)> {
        let state = self.0.state.lock();
        let enrolled = state.registry.iter().filter(|(_, record)| !record.plain);
        enrolled.map(|(name, record)| (name.clone(), record.key, record.epoch)).collect()
    }

    pub async fn info(&self, caller: &Caller) -> Result<types::FleetInfo, Refusal> {
        let roots = roots::list(&**self.store()).await?;
        let Config { keys, advertise, .. } = &self.0.config;
        Ok(types::FleetInfo {
            id: keys.authority().fleet_id().to_hex(),
            version: crate::message::VERSION.to_owned(),
            address: advertise.clone(),
            ca: keys.info(),
            ca_certificate: Some(keys.authority().trust_anchor().to_pem()),
            user: caller.name.clone(),
            role: caller.role,
            roots,
        })
    }

    /// Edits the state, and tells whoever watches the registry.
    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = edit(&mut state);
        let changed = state.registry.take_changed();
        let (online, offline) = state.registry.counts();
        drop(state);
        self.0.config.metrics.count_clusters(online, offline);
        self.0.subscribers.tell(&changed);
        result
    }
}

#[cfg(test)]
mod tests;
