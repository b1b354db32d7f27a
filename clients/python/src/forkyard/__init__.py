"""The calls that Forkyard has and Vercel does not."""
