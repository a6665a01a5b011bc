//! Leases, processes and results, when bridges and agents die, freeze or compete.

mod backend_faults;
mod databases;
mod journal;
mod leases;
mod old_bridges;
mod owners;
mod results;
mod survivors;
