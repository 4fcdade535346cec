-- Puts a text's words into a trie, with the context of each use, and prints a digest of it.
local root = {}

for line in io.lines(arg[1]) do
  local words = {}
  for word in line:gmatch("%a+") do
    words[#words + 1] = word
  end
  for position, word in ipairs(words) do
    local node = root
    for index = 1, #word do
      local letter = word:byte(index)
      node[letter] = node[letter] or {}
      node = node[letter]
    end
    node.uses = node.uses or {}
    local context = table.concat({ table.unpack(words, position, math.min(position + 3, #words)) }, " ")
    table.insert(node.uses, { position = position, context = context:upper() })
  end
end

local nodes, digest = 0, 0

local function visit(node)
  nodes = nodes + 1
  for _, use in ipairs(node.uses or {}) do
    digest = (digest * 31 + use.position + #use.context + use.context:byte(-1)) % 1000000007
  end
  for letter = ("a"):byte(), ("z"):byte() do
    if node[letter] then
      visit(node[letter])
    end
  end
end

visit(root)
print(nodes, digest)
