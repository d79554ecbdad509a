//! How many calls may be in flight at once.
//!
//! An API server is at its fastest with a few dozen requests to work on, and more only lengthen its queues. But
//! requests that are still on their way, or whose answers are, give it no work. So the window is those few dozen
//! plus the calls that are under way. By Little's law, the part of the calls that is under way is the shortest
//! round trip over the mean one. As in TCP's BBR, those calls count twice, because calls come and go in bursts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use model::Uid;

/// How many calls the server is to have at hand, which is also the smallest window.
const AT_SERVER: usize = 32;
/// Each call in flight takes a connection.
pub const LARGEST: usize = 256;
/// About the round trip of a bind to an API server nearby. A server further away gets no more binds for one node in
/// this time than that one would.
const NEAR_TRIP: Duration = Duration::from_millis(10);
const MOST_PER_NODE: usize = 8;

pub struct Window {
    size: usize,
    in_flight: usize,
    /// When the call about each pod was sent.
    sent: HashMap<Uid, Instant>,
    shortest_trip: Duration,
    /// The binds since the size was last set: how many, and their round trips together.
    trips: (u32, Duration),
}

impl Default for Window {
    fn default() -> Self {
        let (sent, trips) = Default::default();
        Self { size: AT_SERVER, in_flight: 0, sent, shortest_trip: Duration::MAX, trips }
    }
}

impl Window {
    /// How many of the calls may be about one node.
    pub fn per_node(&self) -> usize {
        let trip =
            Some(self.shortest_trip).filter(|&trip| trip < Duration::MAX).unwrap_or_default();
        (trip.div_duration_f64(NEAR_TRIP) as usize).clamp(1, MOST_PER_NODE)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    pub fn send(&mut self, pod: &Uid, now: Instant) {
        self.in_flight += 1;
        self.sent.insert(pod.clone(), now);
    }

    /// Takes a call out of the window, and returns its round trip.
    pub fn receive(&mut self, pod: &Uid, now: Instant) -> Option<Duration> {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.sent.remove(pod).map(|sent| now.saturating_duration_since(sent))
    }

    /// Learns from the round trip of a bind that succeeded. The size changes once for each window of those.
    pub fn measure(&mut self, trip: Duration) {
        self.shortest_trip = self.shortest_trip.min(trip);
        self.trips = (self.trips.0 + 1, self.trips.1 + trip);
        if self.trips.0 as usize >= self.size {
            let (count, sum) = std::mem::take(&mut self.trips);
            let part =
                self.shortest_trip.div_duration_f64((sum / count).max(Duration::from_nanos(1)));
            let size = (AT_SERVER + 2 * (self.size as f64 * part).round() as usize).min(LARGEST);
            // One slow window is as a rule a pause of the server's, after which it needs as many calls as before.
            self.size = size.max(self.size * 7 / 8);
        }
    }

    /// Begins anew at the smallest size. That is for a server that throttles or fails, and for the end of a
    /// burst, after which the way to the server may be another.
    pub fn reset(&mut self) {
        (self.size, self.shortest_trip, self.trips) =
            (AT_SERVER, Duration::MAX, Default::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size that a window settles at, with a server that does so many binds a second and is some way off.
    fn settled(per_second: u32, distance: Duration) -> usize {
        let mut window = Window::default();
        window.measure(distance);
        for _ in 0..20_000 {
            window.measure(distance.max(Duration::from_secs(1) * window.size as u32 / per_second));
        }
        window.size
    }

    #[test]
    fn the_window_holds_twice_what_is_under_way_and_a_few_dozen_more() {
        let ms = Duration::from_millis;
        assert_eq!(
            [settled(1000, ms(1)), settled(1000, ms(50)), settled(100, ms(50))],
            [34, 132, 42]
        );
        assert_eq!(settled(5000, ms(200)), LARGEST);
    }

    #[test]
    fn a_pause_of_the_server_takes_only_an_eighth_off_the_window() {
        let shortest_trip = Duration::from_millis(50);
        let mut window = Window { size: LARGEST, shortest_trip, ..Window::default() };
        (0..LARGEST).for_each(|_| window.measure(Duration::from_secs(1)));
        assert_eq!(window.size, 224);
    }

    #[test]
    fn a_node_gets_several_binds_at_once_only_from_afar() {
        let per_node = |trip: Option<u64>| {
            let mut window = Window::default();
            trip.into_iter().for_each(|trip| window.measure(Duration::from_millis(trip)));
            window.per_node()
        };
        assert_eq!([None, Some(3), Some(19), Some(52), Some(900)].map(per_node), [1, 1, 1, 5, 8]);
    }
}
