//! A bounded history that can be followed.

use std::collections::VecDeque;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};

pub(crate) struct Feed<T> {
    history: VecDeque<T>,
    capacity: usize,
    followers: Vec<UnboundedSender<T>>,
}

impl<T: Clone> Feed<T> {
    pub fn keeping(capacity: usize) -> Self {
        Self { history: VecDeque::new(), capacity, followers: Vec::new() }
    }

    pub fn push(&mut self, item: T) {
        self.followers.retain(|follower| follower.unbounded_send(item.clone()).is_ok());
        self.history.push_back(item);
        if self.history.len() > self.capacity {
            self.history.pop_front();
        }
    }

    pub fn drop_oldest(&mut self) -> Option<T> {
        self.history.pop_front()
    }

    pub fn history(&self) -> &VecDeque<T> {
        &self.history
    }

    /// The last `count` items; a negative count means all.
    pub fn tail(&self, count: i32) -> impl Iterator<Item = &T> {
        let skipped = usize::try_from(count).map_or(0, |count| self.history.len().saturating_sub(count));
        self.history.iter().skip(skipped)
    }

    /// Everything pushed from now on.
    pub fn follow(&mut self) -> UnboundedReceiver<T> {
        let (sender, receiver) = unbounded();
        self.followers.push(sender);
        receiver
    }
}
