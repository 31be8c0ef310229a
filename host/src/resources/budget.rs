//! One count of the bytes that the process holds, so that it can stop reading before it runs out of memory.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};

use super::lock;

#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    /// Absent for a share.
    limit: Option<AtomicU64>,
    /// How many shares of it there are.
    shares: AtomicU64,
    used: AtomicU64,
    /// It holds blocks, whose delivery will free bytes.
    is_delivering: AtomicBool,
    /// While above zero, its shares are assured of nothing.
    withdrawals: AtomicU64,
    parent: Option<Budget>,
    /// Threads to unpark when bytes are next freed; each is listed at most once.
    waiters: Mutex<Vec<Thread>>,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self::with_parent(Some(limit), None)
    }

    /// A part of this budget. What is leased from the part counts against both.
    pub fn child(&self, limit: u64) -> Self {
        Self::with_parent(Some(limit), Some(self.clone()))
    }

    /// One of several equal parts. Their limit changes whenever one is made or dropped.
    pub fn share(&self) -> Self {
        self.0.shares.fetch_add(1, SeqCst);
        Self::with_parent(None, Some(self.clone()))
    }

    fn with_parent(limit: Option<u64>, parent: Option<Budget>) -> Self {
        let (shares, used, is_delivering, withdrawals, waiters) = Default::default();
        let limit = limit.map(AtomicU64::new);
        Self(Arc::new(Account { limit, parent, shares, used, is_delivering, withdrawals, waiters }))
    }

    pub fn set_limit(&self, bytes: u64) {
        self.0.limit.iter().for_each(|limit| limit.store(bytes, SeqCst));
    }

    /// Never blocks, and may overdraw: work that has begun must be able to finish, as that is what frees memory.
    pub fn lease(&self, bytes: u64) -> Lease {
        let mut lease = Lease { budget: self.clone(), bytes: 0 };
        lease.resize(bytes);
        lease
    }

    /// Whether this budget, or one that it is a part of, has reached its limit. Half of a share is always to be had,
    /// however far the others have overdrawn.
    pub fn is_spent(&self) -> bool {
        let (used, limit) = (self.used(), self.limit());
        let is_assured =
            |whole: &Self| self.0.limit.is_none() && used < limit / 2 && whole.0.withdrawals.load(SeqCst) == 0;
        used >= limit || self.0.parent.as_ref().is_some_and(|whole| !is_assured(whole) && whole.is_spent())
    }

    /// For work that must run alone: until the result is dropped, all shares are spent when this budget is.
    pub(super) fn withdraw_assurance(&self) -> Withdrawal<'_> {
        self.0.withdrawals.fetch_add(1, SeqCst);
        Withdrawal(&self.0)
    }

    pub fn used(&self) -> u64 {
        self.0.used.load(SeqCst)
    }

    pub fn limit(&self) -> u64 {
        self.0.limit()
    }

    /// The limit that each of its shares has.
    pub fn share_limit(&self) -> u64 {
        self.limit() / self.0.shares.load(SeqCst).max(1)
    }

    pub fn set_delivering(&self, is_delivering: bool) {
        self.0.is_delivering.store(is_delivering, SeqCst);
    }

    /// Whether work that takes more than it frees should wait. It waits only for blocks, which wait for no such work.
    pub fn is_overdrawn(&self) -> bool {
        self.0.is_delivering.load(SeqCst) && self.used() > self.limit() / 8 * 9
    }

    /// Unparks the calling thread when bytes are next freed. Check [`Self::is_spent`] again before parking.
    pub fn unpark_when_freed(&self) {
        let current = thread::current();
        for account in self.accounts() {
            let mut waiters = lock(&account.waiters);
            if waiters.iter().all(|waiter| waiter.id() != current.id()) {
                waiters.push(current.clone());
            }
        }
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        std::iter::successors(Some(&*self.0), |account| account.parent.as_ref().map(|parent| &*parent.0))
    }

    fn take(&self, bytes: u64) {
        for account in self.accounts() {
            account.used.fetch_add(bytes, SeqCst);
        }
    }

    fn free(&self, bytes: u64) {
        for account in self.accounts() {
            if account.used.fetch_sub(bytes, SeqCst) - bytes < account.limit() {
                lock(&account.waiters).drain(..).for_each(|waiter| waiter.unpark());
            }
        }
    }
}

impl Account {
    fn limit(&self) -> u64 {
        let own = self.limit.as_ref().map(|limit| limit.load(SeqCst));
        own.or_else(|| self.parent.as_ref().map(Budget::share_limit)).unwrap_or(0)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        if let (None, Some(whole)) = (&self.limit, &self.parent) {
            whole.0.shares.fetch_sub(1, SeqCst);
        }
    }
}

pub(super) struct Withdrawal<'a>(&'a Account);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.withdrawals.fetch_sub(1, SeqCst);
    }
}

/// Bytes counted against a budget until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Lease {
    budget: Budget,
    bytes: u64,
}

impl Lease {
    pub fn resize(&mut self, bytes: u64) {
        if bytes > self.bytes {
            self.budget.take(bytes - self.bytes);
        } else if bytes < self.bytes {
            self.budget.free(self.bytes - bytes);
        }
        self.bytes = bytes;
    }

    /// Takes over the bytes of `other`.
    pub fn merge(&mut self, mut other: Lease) {
        if Arc::ptr_eq(&self.budget.0, &other.budget.0) {
            self.bytes += std::mem::take(&mut other.bytes);
        } else {
            self.resize(self.bytes + other.bytes);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_counts_until_it_is_dropped_and_may_overdraw() {
        let budget = Budget::new(100);
        let mut lease = budget.lease(99);
        assert!(!budget.is_spent());
        lease.resize(250);
        assert_eq!((budget.used(), budget.is_spent()), (250, true));
        lease.resize(10);
        assert_eq!(budget.used(), 10);
        drop(lease);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_part_is_spent_by_its_own_limit_or_by_the_whole() {
        let whole = Budget::new(100);
        let (first, second) = (whole.child(60), whole.child(60));
        let _held = first.lease(60);
        assert_eq!((first.is_spent(), second.is_spent(), whole.is_spent()), (true, false, false));
        let _more = second.lease(40);
        assert_eq!((second.used(), second.is_spent(), whole.used()), (40, true, 100));
    }

    #[test]
    fn shares_follow_their_number_and_one_that_overdraws_starves_no_other() {
        let whole = Budget::new(120);
        let old = whole.share();
        let _backlog = old.lease(120);
        let new = whole.share();
        assert_eq!((old.limit(), new.limit(), old.is_spent(), new.child(10).is_spent()), (60, 60, true, false));
        let half = new.lease(30);
        assert!(new.is_spent());
        drop((half, new));
        assert_eq!(old.limit(), 120);
    }

    #[test]
    fn merging_moves_bytes_without_changing_the_total() {
        let whole = Budget::new(100);
        let (first, second) = (whole.child(60), whole.child(60));
        let mut lease = first.lease(1);
        lease.merge(first.lease(2));
        lease.merge(second.lease(4));
        assert_eq!((lease.bytes, first.used(), second.used(), whole.used()), (7, 7, 0, 7));
        drop(lease);
        assert_eq!(whole.used(), 0);
    }

    #[test]
    fn a_waiter_is_woken_by_another_share_that_frees_bytes() {
        let whole = Budget::new(10);
        let (first, second) = (whole.child(10), whole.child(10));
        let lease = first.lease(10);
        second.unpark_when_freed();
        second.unpark_when_freed();
        assert_eq!(whole.0.waiters.lock().unwrap().len(), 1);
        drop(lease);
        assert!(whole.0.waiters.lock().unwrap().is_empty());
    }
}
