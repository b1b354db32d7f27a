//! Records and their migrations.
