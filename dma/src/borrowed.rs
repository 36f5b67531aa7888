//! The user's buffers, while the fabric borrows them.
