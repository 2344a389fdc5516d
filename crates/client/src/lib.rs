//! What the parts of metes share when they talk to the API server.
