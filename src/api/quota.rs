//! How much of something each user may hold at once, so that one cannot starve the others.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::fleet::{Refusal, Refused};

#[derive(Clone)]
pub struct Quota {
    limit: usize,
    what: &'static str,
    held: Arc<Mutex<HashMap<String, usize>>>,
}

/// One unit, given back when dropped.
pub struct Share {
    quota: Quota,
    user: String,
}

impl Quota {
    pub fn new(limit: usize, what: &'static str) -> Self {
        Self { limit, what, held: Arc::default() }
    }

    pub fn take(&self, user: &str) -> Result<Share, Refusal> {
        let Self { limit, what, held } = self;
        let mut held = held.lock();
        let count = held.entry(user.to_owned()).or_default();
        if *count >= *limit {
            return Err(
                Refused::Overloaded.because(format!("{user} has {limit} {what}, the most for one user; end some"))
            );
        }
        *count += 1;
        Ok(Share { quota: self.clone(), user: user.to_owned() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut held = self.quota.held.lock();
        match held.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(held.remove(&self.user)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_has_a_limit_of_their_own_and_gets_back_what_they_drop() {
        let quota = Quota::new(2, "things");
        let mut shares = vec![quota.take("a").unwrap(), quota.take("a").unwrap(), quota.take("b").unwrap()];
        assert_eq!(quota.take("a").err().unwrap().kind, Refused::Overloaded);
        shares.swap_remove(0);
        assert!(quota.take("a").is_ok());
        shares.clear();
        assert!(quota.held.lock().is_empty());
    }
}
