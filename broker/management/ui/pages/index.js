// Every page, in the order of the menu. To add one, write its module and add its line here.
//
// A page's default export has:
//   route    its address after "#/"; a segment such as ":name" is a parameter
//   title    its name in the menu and the tab
//   render   a function from the parameters to the page's elements
//   needs    optional: the user tag without which it is not offered
//   nav      optional: {group, icon, key} lists it in the menu. The icon is an SVG path on a
//            20 by 20 grid, and `g` followed by the key goes to the page

const modules = await Promise.all([
  import("./overview.js"),
  import("./queues.js"),
  import("./queue.js"),
  import("./exchanges.js"),
  import("./exchange.js"),
  import("./topology.js"),
  import("./history.js"),
  import("./connections.js"),
  import("./connection.js"),
  import("./consumers.js"),
  import("./mqtt.js"),
  import("./policies.js"),
  import("./policy.js"),
  import("./links.js"),
  import("./users.js"),
  import("./user.js"),
  import("./vhosts.js"),
  import("./definitions.js"),
  import("./backup.js"),
  import("./audit.js"),
  import("./cluster.js"),
]);

export default modules.map((module) => module.default);
