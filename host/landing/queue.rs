//! The order of the landings on one branch, and what each may build on. It does no I/O.
//!
//! The queue only saves work. That nothing lands unchecked rests on comparing trees just before the
//! branch moves, so a lost or wrong queue costs a check and no more.

use serde::{Deserialize, Serialize};

use super::objects::Point;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub ticket: String,
    /// Rises with each change of `stage`.
    pub version: u32,
    /// Higher is more confined.
    pub confinement: u8,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Waiting,
    /// What it will land if all goes well, for the next to build on.
    Offering(Point),
    /// It failed on top of unlanded work, and waits to be first. Nobody builds on it.
    Aside,
}

#[derive(Debug, PartialEq)]
pub enum Turn<'a, T> {
    Go(T),
    /// Ask again when this entry has changed or left.
    Wait(&'a Entry),
}

impl Queue {
    pub fn position(&self, ticket: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.ticket == ticket)
    }

    /// What the entry at `position` is to be put on, with `width` checked at once. `None` is the tip.
    pub fn to_combine(&self, position: usize, width: usize) -> Turn<'_, Option<Point>> {
        let (ahead, own) = (&self.entries[..position], &self.entries[position]);
        let width = if own.stage == Stage::Aside { 1 } else { width.max(1) };
        if position >= width {
            return Turn::Wait(&ahead[position - width]);
        }
        // Its check would run their code with less confinement than they were given.
        if let Some(stricter) = ahead.iter().rfind(|entry| entry.confinement > own.confinement) {
            return Turn::Wait(stricter);
        }
        match self.support(position) {
            None => Turn::Go(None),
            Some(Entry { stage: Stage::Offering(point), .. }) => Turn::Go(Some(point.clone())),
            Some(undecided) => Turn::Wait(undecided),
        }
    }

    /// Goes once the entry at `position` is the next to be combined, or nearer.
    pub fn to_be_next(&self, position: usize, width: usize) -> Turn<'_, ()> {
        match position.checked_sub(width + 1) {
            Some(ahead) => Turn::Wait(&self.entries[ahead]),
            None => Turn::Go(()),
        }
    }

    /// For an entry that was checked on top of `tree`: true once it is first, and false as soon as
    /// the one that it builds on offers something else.
    pub fn to_advance(&self, position: usize, tree: &str) -> Turn<'_, bool> {
        let Some(previous) = position.checked_sub(1) else { return Turn::Go(true) };
        match self.support(position) {
            None => Turn::Wait(&self.entries[previous]),
            Some(support) => match &support.stage {
                Stage::Offering(point) if point.tree == tree => Turn::Wait(support),
                _ => Turn::Go(false),
            },
        }
    }

    fn support(&self, position: usize) -> Option<&Entry> {
        self.entries[..position].iter().rfind(|entry| entry.stage != Stage::Aside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_behind_the_next_give_way() {
        let entry = |number: u32| Entry {
            ticket: number.to_string(),
            version: 0,
            confinement: 0,
            stage: Stage::Waiting,
        };
        let queue = Queue { entries: (0..4).map(entry).collect() };
        assert_eq!(queue.to_be_next(1, 1), Turn::Go(()));
        assert_eq!(queue.to_be_next(3, 1), Turn::Wait(&entry(1)));
        assert_eq!(queue.to_be_next(3, 3), Turn::Go(()));
    }

    /// A tree is written as the letters of the runs whose work it holds.
    struct Run {
        letter: char,
        fails: bool,
        checked_on: Option<String>,
        checks: usize,
    }

    /// Serves a queue in a random order. Returns the target's tree and how many checks ran.
    fn serve(seed: u64, width: usize, mixed: bool) -> (String, String, usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut queue, mut runs, mut tip) = (Queue::default(), Vec::new(), String::new());
        for letter in 'a'..='h' {
            let confinement = if mixed { random.u8(..3) } else { 0 };
            let ticket = letter.to_string();
            queue.entries.push(Entry { ticket, version: 0, confinement, stage: Stage::Waiting });
            let fails = mixed && random.u8(..4) == 0;
            runs.push(Run { letter, fails, checked_on: None, checks: 0 });
        }
        let confinements: Vec<u8> = queue.entries.iter().map(|entry| entry.confinement).collect();
        for _ in 0..5000 {
            let index = random.usize(..runs.len());
            let run = &mut runs[index];
            let Some(position) = queue.position(&run.letter.to_string()) else { continue };
            let Some(base) = run.checked_on.clone() else {
                let Turn::Go(onto) = queue.to_combine(position, width) else { continue };
                assert!(position < width);
                let base = onto.map_or(tip.clone(), |point| point.tree);
                for other in base.chars().filter(|other| !tip.contains(*other)) {
                    let theirs = confinements[usize::from(other as u8 - b'a')];
                    assert!(theirs <= confinements[index], "seed {seed}: built on stricter work");
                }
                let point = Point { commit: String::new(), tree: format!("{base}{}", run.letter) };
                queue.entries[position].stage = Stage::Offering(point);
                (run.checked_on, run.checks) = (Some(base), run.checks + 1);
                continue;
            };
            if run.fails {
                queue.entries[position].stage = Stage::Aside;
            }
            match queue.to_advance(position, &base) {
                Turn::Wait(_) => {}
                Turn::Go(true) if base == tip => {
                    tip.extend((!run.fails).then_some(run.letter));
                    queue.entries.remove(position);
                }
                Turn::Go(_) => {
                    run.checked_on = None;
                    queue.entries[position].stage = Stage::Waiting;
                }
            }
        }
        assert_eq!(queue, Queue::default(), "seed {seed}: someone was never served");
        let good = runs.iter().filter(|run| !run.fails).map(|run| run.letter).collect();
        (tip, good, runs.iter().map(|run| run.checks).sum())
    }

    #[test]
    fn good_work_lands_in_order_and_bad_work_through_nobody() {
        for seed in 0..200 {
            let (tip, good, _) = serve(seed, 1 + seed as usize % 8, true);
            assert_eq!(tip, good, "seed {seed}");
        }
    }

    #[test]
    fn without_a_failure_nothing_is_checked_twice() {
        for seed in 0..50 {
            assert_eq!(serve(seed, 1 + seed as usize % 8, false).2, 8, "seed {seed}");
        }
    }
}
