// A certified OpenID provider, with its own pages for signing in. Whoever signs in as NAME is NAME@example.com.
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "aisoc-cost", client_secret: "made-up-secret", redirect_uris: [callback] }],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, groups: ["engineering"] }),
  }),
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
