import { scoped } from "../lib/api.js";
import { heading } from "../parts/blocks.js";
import { CONSUMER_COLUMNS, consumerKey } from "../parts/consumers.js";
import { list, pagedByBroker } from "../parts/list.js";

export default {
  route: "consumers",
  title: "Consumers",
  nav: { group: "Clients", key: "s", icon: "M10 2v9M6.5 8l3.5 3.5L13.5 8M3 12v5h14v-5" },
  render: () => [
    heading("Consumers"),
    list({
      noun: "consumers",
      source: pagedByBroker(scoped("consumers")),
      columns: CONSUMER_COLUMNS,
      key: consumerKey,
      advice:
        "A client that subscribes to a queue appears here. One that polls with basic.get does not.",
    }),
  ],
};
