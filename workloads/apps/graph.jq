# Regroups one graph's nodes by their first tag, and counts the links that reach each group.
(map(.links[]) | group_by(.) | map({key: .[0], value: length}) | from_entries) as $reached
| group_by(.about.tags[0])
| map({tag: .[0].about.tags[0], nodes: length, links: (map($reached[.name] // 0) | add)})
| sort_by(-.links, .tag)[:20]
