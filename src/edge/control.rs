//! How the settings from the root reach the running link up.

use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::assignment::ParentOutcome;
use crate::services::settings::ParentOrder;

pub(super) enum Command {
    SetHeartbeat(Option<Duration>),
    AssignParent(Option<ParentOrder>),
}

/// Repeating a command changes nothing. Those given before the driver starts apply to its first dial.
#[derive(Clone)]
pub struct Control {
    /// Needs no bound: the root sends one set of settings at a time, and the driver's task is the one that serves it.
    commands: mpsc::UnboundedSender<Command>,
    /// `None` while there is no order, or it is on trial.
    pub parent_outcome: watch::Receiver<Option<ParentOutcome>>,
}

/// The driver's end of a [`Control`].
pub(super) struct Controlled {
    pub commands: mpsc::UnboundedReceiver<Command>,
    pub parent_outcome: watch::Sender<Option<ParentOutcome>>,
}

impl Control {
    pub(super) fn pair() -> (Self, Controlled) {
        let ((commands, receiver), (sender, parent_outcome)) = (mpsc::unbounded_channel(), watch::channel(None));
        (Self { commands, parent_outcome }, Controlled { commands: receiver, parent_outcome: sender })
    }

    /// `None` takes the parent's.
    pub fn set_heartbeat(&self, heartbeat: Option<Duration>) {
        let _ = self.commands.send(Command::SetHeartbeat(heartbeat));
    }

    /// With `None`, the first `-p` address is home again.
    pub fn assign_parent(&self, order: Option<ParentOrder>) {
        let _ = self.commands.send(Command::AssignParent(order));
    }
}
