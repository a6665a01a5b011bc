//! What callers see, tool by tool, on the fake Pi and on echo.

mod backends;
mod control;
mod observe;
mod permissions;
mod protocol;
mod recursion;
mod sessions;
mod start;
mod wait;
