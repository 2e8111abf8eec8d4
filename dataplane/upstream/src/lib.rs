//! Everything that talks to the customer's Postgres.
