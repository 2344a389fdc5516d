# A merge patch for the ConfigMap argocd-cm. With Argo CD's Helm chart, put the same key under configs.cm.
data:
  resource.customizations.health.metes.dev_CloudClass: |
    local conditions = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        conditions[condition.type] = condition
      end
    end

    local function health(status, condition)
      if condition == nil then
        return {status = status, message = "Waiting for the metes controller."}
      end
      return {status = status, message = condition.reason .. ": " .. condition.message}
    end

    local accepted, ready, injecting = conditions.Accepted, conditions.Ready, conditions.Injecting
    if accepted and accepted.status == "False" then
      return health("Degraded", accepted)
    end
    if injecting and (injecting.reason == "Unsupported" or injecting.reason == "Misconfigured") then
      return health("Degraded", injecting)
    end
    if not ready or ready.status ~= "True" then
      return health("Progressing", ready)
    end
    if obj.spec.controller.injection ~= "Enabled" then
      return health("Healthy", ready)
    end
    -- PodNotInjectable passes, because its fix may be a change to the CCM, which waits for this check.
    if injecting and (injecting.status == "True" or injecting.reason == "PodNotInjectable") then
      return health("Healthy", injecting)
    end
    return health("Progressing", injecting)
