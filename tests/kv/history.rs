//! Histories of operations on two registers, and a search for an order that explains one.

use std::collections::HashSet;

/// What two keys hold: a number that stands for a value, or 0 for none.
pub type State = [u64; 2];

/// Every operation of the map is one of these: it found something, and it left something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    pub called: u64,
    pub returned: u64,
    /// The result says that these values were there, or (`denied`) not all of them.
    pub saw: [Option<u64>; 2],
    pub denied: bool,
    pub wrote: [Option<u64>; 2],
}

impl Event {
    fn apply(&self, state: State) -> Option<State> {
        let matches = (0..2).all(|side| self.saw[side].is_none_or(|value| value == state[side]));
        (matches != self.denied).then(|| [0, 1].map(|side| self.wrote[side].unwrap_or(state[side])))
    }

    pub fn to_line(self) -> String {
        let Event {
            called,
            returned,
            saw,
            denied,
            wrote,
        } = self;
        let words = [
            Some(called),
            Some(returned),
            saw[0],
            saw[1],
            denied.then_some(1),
            wrote[0],
            wrote[1],
        ];
        words
            .map(|word| word.map_or("-".into(), |word| word.to_string()))
            .join(" ")
    }

    pub fn from_line(line: &str) -> Event {
        let words: Vec<Option<u64>> = line.split(' ').map(|word| word.parse().ok()).collect();
        Event {
            called: words[0].unwrap(),
            returned: words[1].unwrap(),
            saw: [words[2], words[3]],
            denied: words[4].is_some(),
            wrote: [words[5], words[6]],
        }
    }
}

/// Whether the processes' events can be put in one order that respects real time and in which
/// every result is right, starting from two absent keys.
pub fn is_linearizable(processes: &[Vec<Event>]) -> bool {
    let mut pending = vec![(vec![0; processes.len()], State::default())];
    let mut tried = HashSet::new();
    while let Some((done, state)) = pending.pop() {
        let next = || {
            processes
                .iter()
                .zip(&done)
                .map(|(events, &done)| events.get(done))
        };
        let Some(deadline) = next().flatten().map(|event| event.returned).min() else {
            return true;
        };
        for (process, event) in next().enumerate() {
            if let Some(after) = event
                .filter(|event| event.called <= deadline)
                .and_then(|event| event.apply(state))
            {
                let mut done = done.clone();
                done[process] += 1;
                if tried.insert((done.clone(), after)) {
                    pending.push((done, after));
                }
            }
        }
    }
    false
}

#[test]
fn the_search_tells_possible_histories_from_impossible_ones() {
    // called, returned, saw (2), denied, wrote (2); a bar parts the processes.
    for (case, history, possible) in [
        (
            "a read during a write sees the old",
            "1 4 - - - 7 - | 2 3 0 - - - -",
            true,
        ),
        (
            "a read during a write sees the new",
            "1 4 - - - 7 - | 2 3 7 - - - -",
            true,
        ),
        ("a stale read", "1 2 - - - 7 - | 3 4 0 - - - -", false),
        (
            "a read of the future",
            "3 4 - - - 7 - | 1 2 7 - - - -",
            false,
        ),
        (
            "new and then old",
            "1 9 - - - 7 - | 2 3 7 - - - -, 4 5 0 - - - -",
            false,
        ),
        ("one swap wins", "1 4 0 - - 7 - | 2 3 0 - 1 - -", true),
        ("two swaps win", "1 4 0 - - 7 - | 2 3 0 - - 8 -", false),
        ("a swap fails for no reason", "1 2 0 - 1 - -", false),
        (
            "a whole batch",
            "1 9 - - - 7 8 | 2 3 7 - - - -, 4 5 - 8 - - -",
            true,
        ),
        (
            "half a batch",
            "1 9 - - - 7 8 | 2 3 7 - - - -, 4 5 - 0 - - -",
            false,
        ),
    ] {
        let events = |process: &str| process.split(", ").map(Event::from_line).collect();
        let processes: Vec<_> = history.split(" | ").map(events).collect();
        assert_eq!(is_linearizable(&processes), possible, "{case}");
    }
}
