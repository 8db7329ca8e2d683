//! The field, `ResolvedVolumes`.
//!
//! [`routes`] says which answers hold allocations, and [`enrichment`] puts the [`pipeline`] into
//! such an answer. There [`splice`] finds each [`allocation`], [`values`] gets its volumes from its
//! own job or from a [`lookup`], and [`resolve`] writes the field.

pub mod allocation;
mod enrichment;
pub mod lookup;
mod pipeline;
pub mod resolve;
mod routes;
pub mod splice;
mod values;

pub use self::{
    enrichment::Enrichment,
    routes::{Enriched, TABLE},
};
