//! Checks that text is UTF-8.
