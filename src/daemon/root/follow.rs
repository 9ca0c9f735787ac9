//! A root's entry in the election, and what it does with children and operators while it does not lead.

use std::{fs, os::unix::fs::MetadataExt};

use tracing::{info, warn};

use super::{Leadership, Root};
use crate::{
    api::Mode,
    cluster::Follow,
    daemon::{FollowerMode, LockKind},
    election::{
        self, Election, Lock, LockObject, Standing,
        elector::{Holder, Timings},
    },
    fleet,
    identity::random,
    net::Address,
    shim::Kube,
    store::DataDir,
};

impl Root {
    pub(super) fn start_election(&self, kube: &Kube, dir: &DataDir) -> Election {
        let settings = &self.settings;
        let objects: &[_] = match settings.lock {
            LockKind::Endpoints => &[LockObject::Endpoints],
            LockKind::Leases => &[LockObject::Lease],
            LockKind::EndpointsLeases => &[LockObject::Endpoints, LockObject::Lease],
        };
        let me = Holder {
            identity: election::identity(
                &rustix::system::uname().nodename().to_string_lossy(),
                self.advertise.as_ref(),
            ),
            instance: instance(dir).unwrap_or_else(|| format!("{:x}", u64::from_le_bytes(random()))),
            api_address: self.api_advertise.to_string(),
        };
        info!(identity = %me.identity, "competing for the leader lock");
        let timings = Timings {
            lease: settings.lease_duration,
            renew_deadline: settings.renew_deadline,
            retry: settings.retry_period,
        };
        let election = Election::start(Lock::new(&kube.client(), objects), me, timings);
        let (store, address, standing) = (self.store.clone(), self.api_advertise.clone(), election.standing());
        let listed = async move { fleet::stay_listed(&*store, address, || standing.borrow().is_leading()).await };
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(listed));
        election
    }

    pub(super) fn follow(&self, standing: &Standing) {
        let (address, api_address, ready) = match standing {
            Standing::Leading(_) => (None, None, Err("taking the lead".to_owned())),
            Standing::Waiting(why) => (None, None, Err(why.clone())),
            Standing::Following { identity, address, api_address } => {
                info!(leader = %identity, "following");
                let is_root = address.is_some() || api_address.is_some();
                let ready = if is_root { Ok(()) } else { Err(format!("{identity} holds the lock, and is not a root")) };
                let address = elsewhere(address.as_ref(), self.advertise.as_ref(), "--advertise");
                (address, elsewhere(api_address.as_ref(), Some(&self.api_advertise), "--api-advertise"), ready)
            }
        };
        // A pod's own address is of no use to whoever is outside its cluster.
        let in_pod = self.kube.as_ref().is_some_and(Kube::in_pod) && self.settings.advertise.is_none();
        let proxy = self.settings.follower_mode.map_or(in_pod, |mode| mode == FollowerMode::Proxy);
        self.leadership.send_replace(address.clone().map_or(Leadership::Unknown, Leadership::Follower));
        if let Some(tunnel_server) = &self.tunnel_server {
            tunnel_server.follow(address.map_or(Follow::Wait, if proxy { Follow::Proxy } else { Follow::Redirect }));
        }
        self.api.serve(api_address.map_or(Mode::Wait, if proxy { Mode::Proxy } else { Mode::Redirect }));
        self.ready.send_modify(|current| *current = ready);
    }
}

/// Sending a caller to this root's own address would only bring it back.
fn elsewhere(leader: Option<&Address>, own: Option<&Address>, flag: &str) -> Option<Address> {
    let address = leader?;
    if leader == own {
        warn!(%address, "cannot pass callers to a leader with this root's own address; give each root its own {flag}");
        return None;
    }
    Some(address.clone())
}

/// The same for a restart in the same folder on the same boot. The folder's lock then shows that the earlier process
/// is dead, so this one need not wait out its lease; a copy of the folder proves nothing, and differs.
fn instance(dir: &DataDir) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let folder = fs::metadata(dir.path()).ok()?;
    Some(format!("{}-{:x}-{:x}", boot.trim(), folder.dev(), folder.ino()))
}
