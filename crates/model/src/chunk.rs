//! A chunk is some of one session's events, as a CBOR sequence. It travels and is stored as the agent wrote
//! it, so an event that this release cannot read is still there for a later one.

use minicbor::Decoder;

use crate::{Millis, event::Event};

/// How far ahead a machine's clock may be and still be believed.
const CLOCK_SLACK: i64 = 5 * Millis::MINUTE;

pub fn encode(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(events.len() * 64);
    for event in events {
        minicbor::encode(event, &mut bytes).expect("writing to a vector cannot fail");
    }
    bytes
}

/// Where each event begins.
pub fn starts(bytes: &[u8]) -> Vec<usize> {
    let mut decoder = Decoder::new(bytes);
    std::iter::from_fn(|| Some(decoder.position()).filter(|_| decoder.skip().is_ok())).collect()
}

#[derive(Debug, Default)]
pub struct Decoded {
    pub events: Vec<Event>,
    /// Events of an unknown kind, damaged or implausible. They hold up none of the others.
    pub passed_over: u64,
}

/// Reads a chunk that arrived at `received_at`.
pub fn decode(bytes: &[u8], received_at: Millis) -> Decoded {
    let mut decoded = Decoded::default();
    let mut decoder = Decoder::new(bytes);
    while decoder.position() < bytes.len() {
        let start = decoder.position();
        match decoder.decode::<Event>() {
            Ok(event) if event.is_plausible() => decoded.events.push(event),
            _ => {
                decoded.passed_over += 1;
                decoder.set_position(start);
                if decoder.skip().is_err() {
                    break;
                }
            }
        }
    }
    correct_clock(&mut decoded.events, received_at);
    decoded
}

/// Moves events dated after `now` into the past, in their order, so that a clock that runs ahead cannot pin a
/// state or a ranking. They go before the believable events, whose word then stands.
pub fn correct_clock(events: &mut [Event], now: Millis) {
    let limit = now + CLOCK_SLACK;
    let Some(latest) = events.iter().map(|event| event.at).max().filter(|latest| *latest > limit) else { return };
    let first_believable = events.iter().map(|event| event.at).filter(|at| *at <= limit).min();
    let shift = first_believable.map_or(now, |at| at.min(now) - 1) - latest;
    for event in events.iter_mut().filter(|event| event.at > limit) {
        event.shift(shift);
        event.at = event.at.max(Millis::EARLIEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Attribute, Tag};

    fn event(at: i64) -> Event {
        Tag::event(Attribute::Host, &at.to_string(), Millis(at))
    }

    #[test]
    fn an_event_of_an_unknown_kind_holds_up_no_other() {
        let unknown = crate::to_cbor(&(7u64, 1000, (99, ("a field", [1, 2, 3]))));
        let bytes = [encode(&[event(1)]), unknown, encode(&[event(2)]), vec![0x9b, 0xff]].concat();
        let decoded = decode(&bytes, Millis(5));
        assert_eq!((decoded.events, decoded.passed_over), (vec![event(1), event(2)], 2));
    }

    #[test]
    fn a_clock_a_year_ahead_is_brought_back_in_order() {
        let (now, year) = (Millis(1000 * Millis::DAY), 365 * Millis::DAY);
        let times = |events: &[Event]| -> Vec<i64> {
            decode(&encode(events), now).events.iter().map(|event| event.at - now).collect()
        };
        assert_eq!(times(&[event(now.0 + year), event(now.0 + year + 40)]), [-40, 0]);
        assert_eq!(times(&[event(now.0 + year), event(now.0 - 100)]), [-101, -100]);
    }
}
