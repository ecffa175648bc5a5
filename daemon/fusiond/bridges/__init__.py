"""Small processes that connect a daemon to the systems people have. docs/bridges.md is the guide.

Each is an ordinary client, with a key of its own.

- `relay.Relay` follows decisions and hands them to an outlet: `mqtt.MqttOutlet` or
  `webhook.WebhookOutlet`.
- `frigate.Tracks` turns Frigate's messages into candidate lists.
- `http_api` serves a table of operations, such as those of `http_logins`, through `serving`.
- `address.Address` says where the other system is, and `broker.Connection` speaks MQTT to it.

Public names, by module:

- address: HTTP, MQTT, Security, parse_address, read_secret
- broker: Broker, Connection
- doors: Doors, configured_doors
- frigate: Tracks, forward, log_refusal, sightings
- home_assistant: HomeAssistant, remove_door
- http_api: application
- http_labels: label_operation
- http_logins: login_operations
- mqtt: MqttOutlet
- relay: Outlet, Relay
- serving: listen, read_body, read_token, serve
- strangers: Strangers
- topics: Topics, checked_topic
- webhook: WebhookOutlet, signing_key
"""
