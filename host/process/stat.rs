//! What Linux's `/proc/PID/stat` says of a process.

pub struct Stat {
    pub state: char,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub parent: i32,
    /// In clock ticks since the boot.
    pub started: u64,
}

impl Stat {
    pub fn parse(stat: &[u8]) -> Option<Self> {
        // The name before them is in parentheses, and can hold any byte.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut fields = fields.split_whitespace();
        Some(Self {
            state: fields.next()?.chars().next()?,
            parent: fields.next()?.parse().ok()?,
            started: fields.nth(17)?.parse().ok()?,
        })
    }
}
