// The token. It is kept for this origin alone, and in no cookie, so no other page can use it.

const TOKEN_KEY = "profiler.token";

/** A browser may be set to keep nothing, and then the token lasts as long as the page. */
let heldToken = "";

/** @type {(action: () => string | null | void) => string} */
export function ifStorable(action) {
  try {
    return action() ?? "";
  } catch {
    return "";
  }
}

export const currentToken = () =>
  heldToken ||
  ifStorable(() => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY));

/** @param {string} token Empty to sign out. */
export function keepToken(token, { outlivesTab = false } = {}) {
  heldToken = token;
  ifStorable(() => {
    const isRemembered = outlivesTab || localStorage.getItem(TOKEN_KEY) === token;
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
    if (token) (isRemembered ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
  });
}

/** Takes the token out of a sign-in link. Returns whether there was one. */
export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const token = fields.get("token");
  if (token === null) return false;
  fields.delete("token");
  const address = new URL(location.href);
  address.hash = String(fields);
  history.replaceState(null, "", address);
  keepToken(token);
  return true;
}
