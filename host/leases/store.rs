//! The lease database. Only this file knows its tables.

use std::path::PathBuf;

use anyhow::Result;
use rusqlite::{Connection, Row, Transaction, params};

use super::queue::{Entry, Queue};
use crate::owner::Address;
use crate::sqlite::Database;

const MIGRATIONS: [&str; 2] = [
    "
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
    ",
    // The Python bridge keeps no file open and reads no version. So its leases are carried over,
    // for as long as its process or its agent's lives, and the view stops it with a message.
    // `alter table rename` checks every view: a migration that uses it must make this one anew.
    r#"
    create table owner (owner_id text primary key, address text not null);
    create table request (
        ticket integer primary key, owner_id text not null, run_id text not null,
        claims text not null, held integer not null, rules text not null default '{}',
        unique (owner_id, run_id));
    insert into owner select * from lease_owner;
    insert into request select *, '{}' from lease_request where owner_id in (select owner_id from owner);
    create temp table python as
        select owner_id, owner_id || '_' || value as id, value as pid
        from bridge_owner, json_each(json_array(pid, nullif(guard_pid, pid)))
        where value is not null and owner_id not in (select owner_id from lease_owner);
    insert into owner select id, json_object(
        'id', id, 'pid', pid, 'lockFile', '', 'socket', '', 'identity', json_object()) from python;
    insert into request (owner_id, run_id, claims, held)
        select id, run_id, json_group_array(json_object('key', resource_key, 'mode', mode)), true
        from python join resource_lease using (owner_id) group by id, run_id;
    drop table python;
    drop table resource_lease;
    drop table bridge_owner;
    drop table lease_request;
    drop table lease_owner;
    create view bridge_owner as
        select * from "a newer coder-mcp-bridge has upgraded this database; upgrade this one";
    "#,
];

pub struct Store(Database);

/// All the other processes' writes wait until this is committed or dropped.
pub struct Edit<'a>(Transaction<'a>);

impl Store {
    /// Touches no file until it is used.
    pub fn new(path: PathBuf) -> Self {
        Self(Database::new(path, &MIGRATIONS))
    }

    /// False before its first use, and once its file has been deleted or replaced.
    pub fn is_open(&self) -> bool {
        self.0.is_open()
    }

    /// Waits for no writer.
    pub fn read(&mut self) -> Result<Queue> {
        Edit(self.0.read()?.unchecked_transaction()?).read()
    }

    pub fn edit(&mut self) -> Result<Edit<'_>> {
        self.0.write().map(Edit)
    }
}

impl Edit<'_> {
    /// Changes whenever another process has written.
    pub fn revision(&self) -> Result<i64> {
        Ok(self.0.prepare_cached("pragma data_version")?.query_row([], |row| row.get(0))?)
    }

    pub fn read(&self) -> Result<Queue> {
        let owners = select(&self.0, "select owner_id, address from owner", |row| {
            Ok((row.get(0)?, json(row, 1)?))
        })?;
        let requests = "select owner_id, run_id, claims, held, rules from request order by ticket";
        let entries = select(&self.0, requests, |row| {
            let (owner_id, run_id, held) = (row.get(0)?, row.get(1)?, row.get(3)?);
            Ok(Entry { owner_id, run_id, claims: json(row, 2)?, held, rules: json(row, 4)? })
        })?;
        Ok(Queue { entries, owners })
    }

    /// Adds a request at the end, or updates it in its place.
    pub fn put(&self, owner: &Address, entry: &Entry) -> Result<()> {
        let address = serde_json::to_string(owner)?;
        self.execute("insert or ignore into owner values (?1, ?2)", [&owner.id, &address])?;
        let Entry { owner_id, run_id, claims, held, rules } = entry;
        let (claims, rules) = (serde_json::to_string(claims)?, serde_json::to_string(rules)?);
        self.execute(
            "insert into request (owner_id, run_id, claims, held, rules) values (?1, ?2, ?3, ?4, ?5)
             on conflict (owner_id, run_id) do update set claims = ?3, held = ?4, rules = ?5",
            params![owner_id, run_id, claims, held, rules],
        )
    }

    pub fn remove_run(&self, owner_id: &str, run_id: &str) -> Result<()> {
        self.execute("delete from request where owner_id = ?1 and run_id = ?2", [owner_id, run_id])
    }

    pub fn remove_owner(&self, owner_id: &str) -> Result<()> {
        self.execute("delete from request where owner_id = ?1", [owner_id])?;
        self.execute("delete from owner where owner_id = ?1", [owner_id])
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        self.0.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }
}

fn select<T, C: FromIterator<T>>(
    connection: &Connection,
    query: &str,
    parse: impl Fn(&Row) -> Result<T>,
) -> Result<C> {
    connection.prepare_cached(query)?.query_and_then([], parse)?.collect()
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}
