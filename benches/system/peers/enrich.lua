-- The field in LuaJIT with cjson. Stubs get their group's volumes for free, with no lookup.

local cjson = require("cjson")
local FREE = { data = { Source = "data", Type = "host", PerAlloc = true, ReadOnly = false } }

---@param allocation table
local function add_field(allocation)
  local volumes = FREE
  for _, group in ipairs(allocation.Job and allocation.Job.TaskGroups or {}) do
    if group.Name == allocation.TaskGroup then volumes = group.Volumes end
  end
  local field = {}
  for alias, volume in pairs(volumes) do
    field[alias] = {
      VolumeName = volume.Source .. (volume.PerAlloc and allocation.Name:match("%[[^%[]*$") or ""),
      Source = volume.Source,
      Type = volume.Type,
      PerAlloc = volume.PerAlloc,
      ReadOnly = volume.ReadOnly,
      Namespace = allocation.Namespace,
      UIPath = "/ui/clients/" .. allocation.NodeID,
    }
  end
  allocation.ResolvedVolumes = field
end

local body = cjson.decode(ngx.location.capture("/nomad" .. ngx.var.uri).body)
for _, allocation in ipairs(body.ID and { body } or body) do add_field(allocation) end
local text = cjson.encode(body)
ngx.header.content_length = #text
ngx.print(text)
