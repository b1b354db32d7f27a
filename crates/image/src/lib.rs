//! Reads OCI archives.
