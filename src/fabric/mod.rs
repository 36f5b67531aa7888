//! Endpoints and completions.
