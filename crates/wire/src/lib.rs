//! The API's types, Vercel's and ours.
