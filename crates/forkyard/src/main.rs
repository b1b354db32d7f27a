//! Vercel Sandbox on your own machines.

fn main() {}
