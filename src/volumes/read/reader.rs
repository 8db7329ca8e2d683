//! What the reads beyond the lists start from, and where their warnings go.

use crate::{
    nomad::{Client, Evaluation},
    volumes::{
        document::{Row, Warning},
        inventory::Inventory,
    },
};

pub struct Reader<'a> {
    pub client: &'a Client,
    pub inventory: &'a Inventory,
    pub rows: &'a [Row],
    /// The scheduler's latest try for each job that waits.
    pub evaluations: Vec<&'a Evaluation>,
    pub warnings: &'a mut Vec<Warning>,
}

impl Reader<'_> {
    pub fn warn(&mut self, namespace: &str, what: &str, cause: &str) {
        self.warnings
            .push(Warning::problems_unreadable(namespace, what, cause));
    }
}
