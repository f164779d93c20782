// The user and password inside a URL. The URL parser accepts a bare % there, and every client then fails to decode it.

/** Says what is wrong with the login, in words that follow the URL's name and quote no secret. Null if nothing is. */
export function loginFaultOf({ username, password }: URL): string | null {
  try {
    decodeURIComponent(`${username}:${password}`);
    return null;
  } catch {
    return "has a % in its user or password that is not an escape of UTF-8 text. Write a percent sign as %25.";
  }
}
