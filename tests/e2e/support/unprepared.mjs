// Import this in a file that counts what its servers hold. They then start no sandbox in advance.

process.env.FORKYARD_PREPARED = "0";
process.env.FORKYARD_STANDBYS = "0";
