//! Keeps a replica equal to the customer's Postgres.
