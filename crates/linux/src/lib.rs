//! Safe wrappers for the system calls that rustix lacks.

#![allow(unsafe_code)]
