//! What callers see, tool by tool, on the fake Pi and on echo.

mod answers;
mod backends;
mod capable_clients;
mod control;
mod observe;
mod permissions;
mod protocol;
mod recursion;
mod sessions;
mod start;
mod stdio;
mod threads;
mod wait;
