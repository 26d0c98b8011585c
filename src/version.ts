/** The release. A test holds it equal to the version in package.json. */
export const VERSION = "0.3.0";
