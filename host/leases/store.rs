//! The lease database. Only this file knows its tables.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::queue::{Entry, Queue};
use super::{Claim, Mode};
use crate::owner::Address;
use crate::{clock, sqlite, text};

/// The first two tables are the Python bridge's and must stay as they are, so that the two
/// exclude each other. Every key that is held has a row there. The order of waiters is ours.
const MIGRATIONS: [&str; 1] = ["
    create table if not exists bridge_owner (
        owner_id text primary key, pid integer not null, heartbeat_ms integer not null,
        guard_pid integer);
    create table if not exists resource_lease (
        owner_id text not null, run_id text not null, resource_key text not null,
        mode text not null, acquired_ms integer not null, updated_ms integer not null,
        primary key (owner_id, run_id, resource_key));
    create table lease_owner (owner_id text primary key, address text not null);
    create table lease_request (
        ticket integer primary key, owner_id text not null, run_id text not null,
        claims text not null, held integer not null, unique (owner_id, run_id));
"];

pub struct Store(Connection);

/// All the other processes' writes wait until this is committed or dropped.
pub struct Edit<'a>(Transaction<'a>);

/// What the database says.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub queue: Queue,
    pub owners: BTreeMap<String, OwnerRow>,
}

#[derive(Clone, Debug, Default)]
pub struct OwnerRow {
    /// `None` for a Python bridge.
    pub address: Option<Address>,
    pub pids: Vec<i64>,
    pub heartbeat_ms: u64,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = sqlite::open(path, &MIGRATIONS)?;
        // The Python bridge declares a cascade that it never turns on.
        connection.pragma_update(None, "foreign_keys", false)?;
        Ok(Self(connection))
    }

    /// Waits for no writer.
    pub fn read(&mut self) -> Result<Table> {
        Edit(self.0.transaction()?).read()
    }

    pub fn edit(&mut self) -> Result<Edit<'_>> {
        Ok(Edit(self.0.transaction_with_behavior(TransactionBehavior::Immediate)?))
    }
}

impl Edit<'_> {
    /// Changes whenever another process has written.
    pub fn version(&self) -> Result<i64> {
        Ok(self.0.prepare_cached("pragma data_version")?.query_row([], |row| row.get(0))?)
    }

    pub fn read(&self) -> Result<Table> {
        let mut table = Table::default();
        self.each("select * from bridge_owner", |row| {
            let pids = ["pid", "guard_pid"].into_iter().filter_map(|name| row.get(name).ok());
            let heartbeat_ms = row.get::<_, i64>("heartbeat_ms")?.unsigned_abs();
            let owner = OwnerRow { address: None, pids: pids.collect(), heartbeat_ms };
            table.owners.insert(row.get("owner_id")?, owner);
            Ok(())
        })?;
        self.each("select owner_id, address from lease_owner", |row| {
            let address = serde_json::from_str(row.get_ref(1)?.as_str()?)?;
            table.owners.entry(row.get(0)?).or_default().address = Some(address);
            Ok(())
        })?;
        let entries = &mut table.queue.entries;
        let older_bridges = "select owner_id, run_id, resource_key, mode from resource_lease
            where owner_id not in (select owner_id from lease_owner)";
        self.each(older_bridges, |row| {
            let mode =
                if row.get_ref(3)?.as_str()? == "shared" { Mode::Shared } else { Mode::Exclusive };
            let claims = vec![Claim::new(row.get::<_, String>(2)?, mode)];
            entries.push(Entry { owner_id: row.get(0)?, run_id: row.get(1)?, claims, held: true });
            Ok(())
        })?;
        self.each(
            "select owner_id, run_id, claims, held from lease_request order by ticket",
            |row| {
                let claims = serde_json::from_str(row.get_ref(2)?.as_str()?)?;
                entries.push(Entry {
                    owner_id: row.get(0)?,
                    run_id: row.get(1)?,
                    claims,
                    held: row.get(3)?,
                });
                Ok(())
            },
        )?;
        for entry in &table.queue.entries {
            table.owners.entry(entry.owner_id.clone()).or_default();
        }
        Ok(table)
    }

    /// Records the owner, with a fresh heartbeat.
    pub fn announce(&self, address: &Address) -> Result<()> {
        self.execute(
            "insert into bridge_owner (owner_id, pid, heartbeat_ms) values (?1, ?2, ?3)
             on conflict (owner_id) do update set heartbeat_ms = excluded.heartbeat_ms",
            params![address.id, address.pid, clock::now_ms().cast_signed()],
        )?;
        let stored = serde_json::to_string(address)?;
        self.execute("insert or ignore into lease_owner values (?1, ?2)", [&address.id, &stored])
    }

    /// Adds a request at the end, or updates it in its place.
    pub fn put(&self, entry: &Entry) -> Result<()> {
        let Entry { owner_id, run_id, claims, held } = entry;
        self.execute(
            "insert into lease_request (owner_id, run_id, claims, held) values (?1, ?2, ?3, ?4)
             on conflict (owner_id, run_id) do update set claims = ?3, held = ?4",
            params![owner_id, run_id, serde_json::to_string(claims)?, held],
        )?;
        let now_ms = clock::now_ms().cast_signed();
        for claim in claims.iter().filter(|_| *held) {
            self.execute(
                "insert or ignore into resource_lease values (?1, ?2, ?3, ?4, ?5, ?5)",
                params![owner_id, run_id, claim.key, text::word(&claim.mode), now_ms],
            )?;
        }
        Ok(())
    }

    pub fn remove_run(&self, owner_id: &str, run_id: &str) -> Result<()> {
        ["lease_request", "resource_lease"].iter().try_for_each(|table| {
            let statement = format!("delete from {table} where owner_id = ?1 and run_id = ?2");
            self.execute(&statement, [owner_id, run_id])
        })
    }

    pub fn remove_owner(&self, owner_id: &str) -> Result<()> {
        ["lease_request", "resource_lease", "lease_owner", "bridge_owner"].iter().try_for_each(
            |table| self.execute(&format!("delete from {table} where owner_id = ?1"), [owner_id]),
        )
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        self.0.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    fn each(&self, query: &str, mut take: impl FnMut(&rusqlite::Row) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare_cached(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }
}
