/** This package's version. It is spelled out because a bundled host has no package.json of ours to read. */
export const VERSION = "0.1.0";
