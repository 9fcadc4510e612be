//! Lets threads that want the same thing at the same time share the work.

use std::sync::PoisonError;

use crate::sync::{Arc, Condvar, Mutex, lock};

/// The work that is under way. Nothing is remembered once it is done.
pub struct Flights<K, V>(Mutex<Vec<(K, Arc<Flight<V>>)>>);

struct Flight<V> {
    state: Mutex<State<V>>,
    landed: Condvar,
}

enum State<V> {
    Flying,
    Landed(V),
    /// The worker panicked.
    Lost,
}

impl<K: PartialEq, V: Clone> Flights<K, V> {
    pub fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Does `work`, or if another thread is doing it for an equal key, waits for that result.
    pub fn share(&self, key: K, work: impl FnOnce() -> V) -> V {
        loop {
            let mut flights = lock(&self.0);
            let Some((_, flight)) = flights.iter().find(|(other, _)| *other == key) else {
                let state = Mutex::new(State::Flying);
                let flight = Arc::new(Flight { state, landed: Condvar::new() });
                flights.push((key, Arc::clone(&flight)));
                drop(flights);
                let mut landing = Landing { flights: self, flight, state: State::Lost };
                let value = work();
                landing.state = State::Landed(value.clone());
                return value;
            };
            let flight = Arc::clone(flight);
            drop(flights);
            let mut state = lock(&flight.state);
            while matches!(*state, State::Flying) {
                state = flight.landed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
            if let State::Landed(value) = &*state {
                return value.clone();
            }
        }
    }
}

/// Ends a flight and wakes those who wait, even if the work panics.
struct Landing<'a, K, V> {
    flights: &'a Flights<K, V>,
    flight: Arc<Flight<V>>,
    state: State<V>,
}

impl<K, V> Drop for Landing<'_, K, V> {
    fn drop(&mut self) {
        // Removed first, so that a waiter who finds it lost starts a new one.
        lock(&self.flights.0).retain(|(_, other)| !Arc::ptr_eq(other, &self.flight));
        std::mem::swap(&mut *lock(&self.flight.state), &mut self.state);
        self.flight.landed.notify_all();
    }
}
