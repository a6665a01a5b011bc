//! Which processes belong together, on a system where an orphan cannot be adopted.

use std::collections::HashSet;

/// A pid and a start together name one process for good.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub started: (u64, u64),
    pub parent: i32,
    pub session: i32,
}

#[cfg(target_os = "macos")]
impl Process {
    pub fn is(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }
}

/// The sessions of a family's members that are the family's as a whole.
#[derive(Clone, Copy)]
pub enum Sessions {
    /// Those that a member leads. Another may be a person's terminal.
    Led,
    /// Also those whose leader is gone. Below a keeper, a member has made each.
    LedOrLeft,
}

/// The known ones, their descendants, and all who are in their sessions.
pub fn members(
    table: &[Process],
    is_known: impl Fn(&Process) -> bool,
    sessions: Sessions,
) -> Vec<Process> {
    let (mut members, mut others): (Vec<Process>, Vec<Process>) =
        table.iter().partition(|process| is_known(process));
    loop {
        let pids: HashSet<_> = members.iter().map(|member| member.pid).collect();
        let outsiders: HashSet<_> = others.iter().map(|other| other.pid).collect();
        let is_whole = |leader: &i32| match sessions {
            Sessions::Led => pids.contains(leader),
            Sessions::LedOrLeft => *leader > 1 && !outsiders.contains(leader),
        };
        let whole: HashSet<_> = members.iter().map(|it| it.session).filter(is_whole).collect();
        let before = members.len();
        members.extend(others.extract_if(.., |other| {
            pids.contains(&other.parent) || whole.contains(&other.session)
        }));
        if members.len() == before {
            return members;
        }
    }
}

/// A variable's value in the kernel's record of how a process was started: the number of
/// arguments, the program, padding, the arguments and the environment, each ended by a NUL.
pub fn variable(record: &[u8], name: &str) -> Option<String> {
    let (count, rest) = record.split_first_chunk()?;
    let words = rest.split(|byte| *byte == 0).skip(1).skip_while(|word| word.is_empty());
    let mut environment = words.skip(u32::from_ne_bytes(*count) as usize);
    let value = environment.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn family(rows: &[(i32, i32, i32)], known: &[i32], sessions: Sessions) -> Vec<i32> {
        let process = |&(pid, parent, session)| Process { pid, started: (0, 0), parent, session };
        let table: Vec<_> = rows.iter().map(process).collect();
        let found = members(&table, |process| known.contains(&process.pid), sessions);
        let mut pids: Vec<_> = found.iter().map(|process| process.pid).collect();
        pids.sort();
        pids
    }

    #[test]
    fn a_family_reaches_into_new_sessions_and_to_their_orphans() {
        // A terminal and a bridge; a keeper, its agent, a shell in a session of its own, and what
        // that has left; the two orphans of a shell that is gone; a stranger.
        let rows = [
            (10, 1, 10),
            (11, 10, 10),
            (20, 11, 20),
            (21, 20, 20),
            (30, 21, 30),
            (31, 1, 30),
            (41, 1, 40),
            (42, 1, 40),
            (50, 1, 50),
        ];
        assert_eq!(family(&rows, &[20], Sessions::Led), [20, 21, 30, 31]);
        assert_eq!(family(&rows, &[20, 41], Sessions::LedOrLeft), [20, 21, 30, 31, 41, 42]);
    }

    #[test]
    fn a_session_of_others_is_left_alone() {
        assert_eq!(family(&[(10, 1, 10), (12, 10, 10)], &[12], Sessions::LedOrLeft), [12]);
        assert_eq!(family(&[(11, 1, 10), (12, 11, 10)], &[12], Sessions::Led), [12]);
        assert_eq!(family(&[(11, 1, 1), (12, 1, 1)], &[12], Sessions::LedOrLeft), [12]);
    }

    #[test]
    fn an_argument_is_not_taken_for_a_variable() {
        let record = |rest: &[u8]| [&3u32.to_ne_bytes(), rest].concat();
        let words = b"/bin/env\0\0\0env\0\0MARK=argument\0MARKS=other\0MARK=real\0\0";
        assert_eq!(variable(&record(words), "MARK").as_deref(), Some("real"));
        assert_eq!(variable(&record(b"/bin/env\0env\0a\0MARK=argument\0"), "MARK"), None);
        assert_eq!(variable(b"", "MARK"), None);
    }
}
