//! HTTP and sockets, as both sides of the proxy need them.

pub mod body;
pub mod compression;
mod error_response;
pub mod headers;
pub mod net;
pub mod route;
