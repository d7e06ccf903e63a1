//! A buffer manager that many processes share.
