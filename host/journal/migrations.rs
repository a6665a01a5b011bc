//! The journal's formats. Entry n takes format n to n + 1, and a released entry never changes.

pub const MIGRATIONS: [&str; 2] = [
    "create table run (
        run_id text primary key, thread_id text, label text, created_ms integer not null,
        revision integer not null, live integer not null, record text not null);
    create index run_by_age on run (created_ms);
    create index run_by_thread on run (thread_id, created_ms);
    create index live_run on run (created_ms) where live;
    create table diff (run_id text primary key references run on delete cascade, diff text not null);
    create table thread (thread_id text primary key, terms text not null);",
    // Runs are ordered by `place`, as a clock can be set back.
    "create table runs (
        place integer primary key, run_id text not null unique, thread_id text, label text,
        owner_id text not null, directory text not null, worktree text,
        created_ms integer not null, active_ms integer not null, cost_usd real,
        revision integer not null, live integer not null, record text not null);
    create index runs_by_thread on runs (thread_id);
    create index runs_by_label on runs (label);
    create index runs_by_directory on runs (directory);
    create index runs_by_activity on runs (active_ms, cost_usd);
    create index live_runs on runs (owner_id) where live;
    create table results (run_id text primary key references runs (run_id) on delete cascade, text text not null);
    create table diffs (run_id text primary key references runs (run_id) on delete cascade, diff text not null);
    create table transcripts (run_id text not null references runs (run_id) on delete cascade, entry text not null);
    create index transcripts_by_run on transcripts (run_id);

    update run set record = json_remove(json_set(record,
        '$.settings', json_set(record -> '$.terms',
            '$.sandbox', iif(record ->> '$.terms.sandbox', 'agent', 'commands'),
            '$.mode', iif(record ->> '$.readOnly' and record ->> '$.terms.access' = 'exclusive', 'plan', 'build')),
        '$.endedAs', iif(record ->> '$.stage' = 'closed',
            json((select json_array(value ->> '$.detail.status', 'terminal') from json_each(record, '$.events')
                where value ->> '$.type' = 'settled')),
            record -> '$.resting')),
        '$.terms', '$.resting');
    insert into runs select null, run_id, thread_id, label, record ->> '$.owner.id',
        coalesce(record ->> '$.settings.worktree.repository', record ->> '$.settings.cwd'),
        record ->> '$.settings.worktree.path', created_ms, coalesce(record ->> '$.finishedAtMs', created_ms),
        record ->> '$.usage.costUsd', revision, live, record from run order by rowid;
    insert into diffs select run_id, diff from diff;
    create table threads (thread_id text primary key, settings text not null);
    insert into threads select thread_id, json_set(terms,
        '$.sandbox', iif(terms ->> '$.sandbox', 'agent', 'commands'),
        '$.mode', coalesce((select record ->> '$.settings.mode' from runs
            where runs.thread_id = thread.thread_id order by place desc limit 1), 'build')) from thread;
    drop table diff;
    drop table run;
    drop table thread;",
];
