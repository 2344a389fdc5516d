# Each case changes the healthy cluster of support/world.rs. table.rs describes the fields, and prelude.sh the commands.
nodes:
  - name: two classes match a Node equally
    script: |
      class x "$NO_CCM, nodes: {match: [{name: twin}]}"; class y2 "$NO_CCM, nodes: {match: [{name: twin}]}"; node twin
    finds: [Unclaimed node/twin]
    choose: {CLASS: x}
  - name: a Node names a provider that no class has
    script: 'node lost "" "node.kubernetes.io/cloud-provider: typo"'
    finds: [Unclaimed node/lost]
    choose: {CLASS: on-premises}
  - name: a Node joins without the evidence that its class requires
    script: |
      class x "$NO_CCM, nodes: {providerIDs: ['x://*'], minimumEvidence: Provisioned}"; node x-1 "providerID: 'x://1'"
    finds: [Unclaimed node/x-1]
    choose: {CLASS: x}
  - name: a class raises its minimumEvidence
    script: 'edit on-premises "nodes: {minimumEvidence: Provisioned}"'
    finds: [Unproven node/rack-1]
  - name: a provisioner misspells a class
    script: kubectl label node aws-1 $P/requested-class=asw
    finds: [RequestRefused node/aws-1]
  - name: a Node requests another cloud
    script: kubectl label node aws-1 $P/requested-class=hetzner
    finds: [RequestRefused node/aws-1]
  - name: a second account matches a Node from before metes
    script: |
      node old "providerID: 'alpha://old'"; owned old aws; class x "$NO_CCM, nodes: {providerIDs: ['alpha://*']}"
    finds: [Contested node/old]
    choose: {CLASS: aws}
  - name: a class is deleted by force
    script: |
      class x "$NO_CCM, nodes: {match: [{name: x-1}]}"; node x-1; owned x-1 x
      kubectl delete cloudclass x --wait=false; kubectl patch cloudclass x --type merge -p 'metadata: {finalizers: null}'
    finds: [OwnerMissing node/x-1]
    choose: {FILE: x.yaml}
  - name: no cloud has a joining machine
    script: node laptop "$TAINT"
    finds: [PendingOverdue node/laptop]
    choose: {CLASS: on-premises}
  - name: a Node of an unknown cloud waits for a CCM
    script: |
      node alien "providerID: 'other://1', $TAINT"
    finds: [Unclaimed node/alien]
    choose: {CLASS: on-premises}
  - name: a dead Node has no owner
    script: node dead "" "" False
    finds: [Orphan node/dead]
    removes: 1
  - name: a class without a CCM keeps the taint
    script: |
      edit on-premises "nodes: {uninitializedTaint: Keep}"; seen on-premises
      node rack-2 "$TAINT"
    finds: [Unserved node/rack-2]
  - name: a new Node's ignore label is meant to say no
    script: |
      node rack-2 "$TAINT" "metes.dev/ignore: 'no'"
    finds: [Unserved node/rack-2]
  - name: a kubelet lacks --cloud-provider=external
    script: 'node aws-2 "" "$P/requested-class: aws"'
    finds: [NoProviderID node/aws-2]
  - name: a class's patterns are narrowed by mistake
    script: |
      edit aws "nodes: {providerIDs: ['alpha://eu-*']}"
    finds: [OwnerMismatch node/aws-1]
    choose: {PATTERN: "alpha://*"}
  - name: a Node of one cloud turns out to be in another
    script: |
      node aws-9 "" "$P/requested-class: aws, $P/claimed-by: aws"; owned aws-9 aws; metes assign --clear node/aws-9
      kubectl patch node aws-9 -p "spec: {providerID: 'beta://9'}"
    finds: [OwnerMismatch node/aws-9]
    choose: {CLASS: hetzner}
  - name: a hidden Node's pod CIDR is given out again
    script: |
      node rack-2 "podCIDR: 10.7.1.0/24"; node second "podCIDR: 10.7.0.0/16, providerID: 'alpha://2'"
    finds: [DuplicatePodCIDR]
    removes: 1
  - name: a Node gets no address
    script: |
      ADDRESS='' node ghost "providerID: 'alpha://ghost'"
    finds: [NoAddress node/ghost]
    byHand: |
      kubectl patch node ghost --subresource status -p "status: {addresses: [$ADDRESS]}"
  - name: the budget is spent
    script: |
      edit aws "nodes: {deletion: {maxNodes: 0}}"; seen aws
      node gone "providerID: 'alpha://gone'" "" False
    finds: [DeletionHeld cloudclass/aws]
    removes: 1
  - name: a spent budget has paused the class
    script: |
      edit hetzner "nodes: {deletion: {maxNodes: 0, whenExhausted: Pause}}"; seen hetzner
      node gone "providerID: 'beta://gone'" "" False
    finds: [DeletionHeld cloudclass/hetzner, Paused cloudclass/hetzner]
    removes: 1
  - name: the record of deletions is damaged
    script: kubectl annotate lease aws.deletions --namespace metes-system --overwrite metes.dev/deletions=oops
    finds: [DeletionHeld cloudclass/aws]
  - name: a move waits for a pause that was forgotten
    script: |
      node rack-2; owned rack-2 on-premises; class x "$NO_CCM"; metes pause x; kubectl label node rack-2 $P/requested-class=x
    finds: [MoveHeld node/rack-2]

services:
  - name: no class is the default
    script: 'edit aws "services: {default: false}"; seen aws; service new'
    finds: [Unclaimed service/default/new]
    choose: {CLASS: aws}
  - name: the default class does not allow a namespace
    script: 'edit aws "services: {allowedNamespaces: {matchLabels: {team: a}}}"; seen aws; service new'
    finds: [Unclaimed service/default/new]
  - name: two classes match a Service equally
    script: |
      for it in aws hetzner; do edit $it "services: {match: [{labelSelector: {matchLabels: {team: x}}}]}"; done
      seen hetzner; service new "labels: {team: x}"
    finds: [Unclaimed service/default/new]
    choose: {CLASS: hetzner}
  - name: a load balancer is older than metes
    script: 'service old "finalizers: [service.kubernetes.io/load-balancer-cleanup]"'
    finds: [Unclaimed service/default/old]
    choose: {CLASS: aws}
  - name: a served Service's class is misspelled
    script: kubectl label service web --overwrite metes.dev/class=asw
    finds: [RequestRefused service/default/web]
  - name: a new Service's class is misspelled
    script: 'service new "labels: {metes.dev/class: asw}"'
    finds: [RequestRefused service/default/new]
    choose: {CLASS: aws}
  - name: a label asks for a move that needs approval
    script: |
      edit aws "services: {moves: RequireApproval}"; seen aws
      kubectl label service web --overwrite metes.dev/class=hetzner
    finds: [ApprovalRequired service/default/web]
  - name: a copy has the original's load balancer ID
    script: |
      kubectl annotate service web example.com/load-balancer-id=7
      service copy "labels: {metes.dev/class: hetzner}, annotations: {example.com/load-balancer-id: '7'}"
    finds: [RequestRefused service/default/copy]
  - name: a webhook has given a labeled Service another loadBalancerClass
    script: 'service taken "labels: {metes.dev/class: hetzner}" "loadBalancerClass: service.k8s.aws/nlb"'
    finds: [LabelOverruled service/default/taken]
  - name: a namespace has lost the label that allows its class
    script: 'edit aws "services: {allowedNamespaces: {matchLabels: {pays: aws}}}"'
    finds: [OwnerMismatch service/default/web]
  - name: a Service's loadBalancerClass is not allowed in its namespace
    script: |
      edit hetzner "services: {allowedNamespaces: {matchLabels: {tier: gold}}}"; seen hetzner
      service new "" "loadBalancerClass: metes.dev/hetzner"
    finds: [RequestRefused service/default/new]
  - name: a Service's class was never applied
    script: |
      bind $SA:ccm-third; class_file third "$THIRD, nodes: {discovery: Disabled, observe: {classes: ['*']}}"
      service new "" "loadBalancerClass: metes.dev/third"
    finds: [RequestRefused service/default/new]
    choose: {FILE: third.yaml}
    ccmAfter: []
  - name: a former name is dropped while a Service still uses it
    script: |
      edit aws "formerNames: [earlier]"; seen aws; service kept "" "loadBalancerClass: metes.dev/earlier"
      kubectl wait --for=jsonpath='{.status.loadBalancer.ingress}' service/kept; edit aws "formerNames: null"
    finds: [RequestRefused service/default/kept]
  - name: a label asks for a move while the class is paused
    script: metes pause aws; kubectl label service web --overwrite metes.dev/class=hetzner
    finds: [MoveHeld service/default/web, Paused cloudclass/aws]
  - name: a class is requested in an annotation
    script: kubectl annotate service web metes.dev/class=hetzner
    finds: [RequestIgnored service/default/web]
  - name: a loadBalancerClass has a misspelled prefix
    script: 'service new "" "loadBalancerClass: metes.io/aws"'
    finds: [RequestIgnored service/default/new]
    byHand: 'kubectl delete service new; service new "" "loadBalancerClass: metes.dev/aws"'
  - name: a Service belongs to a class without a CCM
    script: 'service new "labels: {metes.dev/class: on-premises}"'
    finds: [Unserved service/default/new]
    choose: {CLASS: aws}
  - name: two classes are the default
    script: 'edit hetzner "services: {default: true}"'
    finds: [SeveralDefaults]
    choose: {CLASS: hetzner}
  - name: a class's only Node is excluded from load balancers
    script: kubectl label node hetzner-1 node.kubernetes.io/exclude-from-external-load-balancers=
    finds: [NoBackends cloudclass/hetzner]
  - name: a class's only Node is ignored
    script: kubectl label node hetzner-1 metes.dev/ignore=true
    finds: [NoBackends cloudclass/hetzner]
  - name: a class's last Node is given away
    script: metes assign node/hetzner-1 on-premises
    finds: [NoBackends cloudclass/hetzner]
    choose: {NODE: hetzner-1}
  - name: every pod of a Local Service is in another cloud
    script: 'endpoints web hetzner-1; kubectl patch service web -p "spec: {externalTrafficPolicy: Local}"'
    finds: [NoBackends service/default/web]
  - name: a deleted Service waits for a CCM that is gone
    script: |
      bind $SA:ccm-third; class third "$THIRD, nodes: {discovery: Disabled}"
      service last "labels: {metes.dev/class: third}, finalizers: [service.kubernetes.io/load-balancer-cleanup]"
      kubectl wait --for=jsonpath='{.status.conditions}' service/last; kubectl delete service last --wait=false
    finds: [CleanupOverdue service/default/last, NoHeartbeat cloudclass/third]
    byHand: ""
    ccmAfter: []

classes:
  - name: a copied class keeps the original's identity
    script: |
      bind $SA:ccm-third; class third "controller: {identities: ['$SA:ccm-aws']}" Accepted=false
    finds: [IdentityConflict cloudclass/third]
    choose: {USER: "system:serviceaccount:kube-system:ccm-third"}
    ccmAfter: []
  - name: a duty is delegated to a class that does not exist
    script: 'edit on-premises "nodes: {delegations: [{duty: Lifecycle, className: nobody}]}"'
    finds: [InvalidDelegation cloudclass/on-premises]
  - name: two classes may share a route table
    script: |
      edit aws "controller: {routes: Enabled}"; kubectl wait --for=condition=RoutesAllowed cloudclass/aws
      edit hetzner "controller: {routes: Enabled}"
    finds: [RouteConflict cloudclass/hetzner]
  - name: a second account with routes waits for contested Nodes
    script: |
      node old "providerID: 'alpha://old'"; owned old aws; bind $SA:ccm-third
      class third "controller: {identities: ['$SA:ccm-third'], routes: Enabled}, nodes: {providerIDs: ['alpha://*']}" Programmed
    finds: [AdoptionRequired cloudclass/third]
    choose: {CLASS: aws}
    ccmAfter: [--cluster-cidr=10.9.0.0/16]
  - name: a class is deleted by mistake
    script: |
      class x "$NO_CCM, nodes: {match: [{name: x-1}]}"; node x-1; owned x-1 x; kubectl delete cloudclass x --wait=false
    finds: [Terminating cloudclass/x]
    choose: {NEW: x2}
  - name: formerNames arrives from git before the handover
    script: |
      class x "$NO_CCM, nodes: {match: [{name: x-1}]}"; node x-1; owned x-1 x
      class x2 "$NO_CCM, formerNames: [x], nodes: {match: [{name: x-1}]}" Programmed
    finds: [HandoverUnfinished cloudclass/x]
  - name: a class is copied with the annotation of a handover
    script: kubectl annotate cloudclass on-premises metes.dev/handover=Nodes
    finds: [HandoverUnfinished cloudclass/on-premises]
  - name: a rename is reverted in git
    script: |
      class x "$NO_CCM, nodes: {match: [{name: x-1}]}"; node x-1; owned x-1 x; metes handover x x2
      kubectl create -f x.yaml; kubectl delete cloudclass x2 --wait=false
    finds: [HandoverUnfinished cloudclass/x]
  - name: a class is copied with its former names
    script: 'edit aws "formerNames: [earlier]"; edit hetzner "formerNames: [earlier]"'
    finds: [FormerNameConflict]
    byHand: 'edit hetzner "formerNames: null"'
  - name: a class is left paused
    script: metes pause aws
    finds: [Paused cloudclass/aws]
  - name: a class is left in Audit
    script: 'edit aws "controller: {enforcement: Audit}"'
    finds: [NotEnforced cloudclass/aws]
  - name: an observed class is misspelled
    script: 'edit aws "nodes: {observe: {classes: [on-premisses]}}"'
    finds: [UnknownClass cloudclass/aws]
    choose: {CLASS: on-premises}
  - name: a CCM's ServiceAccount has no binding
    script: class third "$THIRD"
    finds: [MissingRights cloudclass/third]
    ccmAfter: []
  - name: a rotation leaves the old ServiceAccount bound
    script: bind $SA:old-account
    finds: [UnguardedIdentity]
  - name: a migration leaves the old user bound
    script: bind system:cloud-controller-manager
    finds: [UnguardedIdentity]
  - name: an old manifest has made its CCM an administrator
    script: bind $SA:cloud-controller-manager cluster-admin
    finds: [UnguardedIdentity]
  - name: a Direct class names a user that the managed CCM does not use
    script: |
      bind eks:cloud-controller-manager
      class x "controller: {type: Direct, identities: ['system:cloud-controller-manager']}, nodes: {providerIDs: ['x://*']}"
    finds: [WrongIdentity cloudclass/x]
  - name: a CCM is an administrator
    script: bind $SA:ccm-aws cluster-admin
    finds: [ExcessiveRights cloudclass/aws]
    byHand: kubectl delete clusterrolebinding case:$SA:ccm-aws
  - name: two CCMs read one Secret
    script: |
      for it in aws hetzner; do
        workload $it ccm-$it "--cloud-provider=$it, --class=$it" "volumes: [{name: token, secret: {secretName: cloud}}]"
      done
    finds: [SharedSecret]
  - name: a class misspells its CCM's ServiceAccount
    script: |
      bind $SA:ccm-third; workload third ccm-third "--cloud-provider=alpha, --class=third"
      class third "controller: {identities: ['$SA:ccm-thrid']}"
    finds: [NoClass deployment/kube-system/third]
    ccmAfter: []
  - name: a CCM's rollout is stuck
    script: |
      workload aws ccm-aws "--cloud-provider=alpha, --class=aws"
      kubectl patch deployment aws --namespace kube-system --subresource status \
        -p "status: {conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}"
    finds: [RolloutStuck deployment/kube-system/aws]
    # No controller runs here that could roll back.
    byHand: |
      kubectl patch deployment aws --namespace kube-system --subresource status --type merge -p "status: {conditions: []}"
  - name: a CCM is dead beside a healthy gateway
    script: bind $SA:ccm-third; class third "$THIRD"
    gateway: true
    finds: [NotServing cloudclass/third]
    byHand: ""
    ccmAfter: []
  - name: a CCM runs no controller for Nodes
    script: |
      bind $SA:ccm-third; class third "$THIRD, nodes: {providerIDs: ['x://*']}"
    ccm: [--controllers=service]
    finds: [DutyNotPerformed cloudclass/third]
    byHand: ""
    ccmAfter: []
  - name: a CCM's routes are turned off
    script: bind $SA:ccm-third; class third "$THIRD"
    ccm: [--cluster-cidr=10.9.0.0/16]
    finds: [RoutesOff cloudclass/third]
    ccmAfter: [--cluster-cidr=10.9.0.0/16]

healthy:
  - name: a machine in no cloud that needs no CCM
    script: node desk
  - name: a Node that has just joined
    script: node young "$TAINT"
  - name: an ignored Node
    script: |
      node special "providerID: 'alpha://special'" "metes.dev/ignore: 'true'"
  - name: a rack machine that is down
    script: node rack-2 "" "" False
  - name: a CCM for load balancers alone, on every class's Nodes
    script: |
      bind $SA:ccm-third; class third "$THIRD, nodes: {discovery: Disabled, observe: {classes: ['*']}}"
      service vip "" "loadBalancerClass: metes.dev/third"
    ccm: []
  - name: a class that delegates Lifecycle
    script: 'edit on-premises "nodes: {delegations: [{duty: Lifecycle, className: hetzner}]}"'
  - name: a managed CCM
    script: |
      bind managed; class x "controller: {type: Direct, identities: [managed]}, nodes: {providerIDs: ['x://*']}"
  - name: a Service of another load balancer controller
    script: 'service metal "" "loadBalancerClass: metallb.io/metallb"'
  - name: a Local Service with a pod on its own class's Node
    script: 'endpoints near aws-1; service near "" "externalTrafficPolicy: Local"'
  - name: a GitOps tool that is an administrator
    script: bind system:serviceaccount:flux-system:kustomize-controller cluster-admin
  - name: a former identity that is still bound
    script: |
      bind $SA:old-account; edit aws "controller: {formerIdentities: ['$SA:old-account']}"
  - name: a renamed class whose old name is still requested
    script: |
      class x "$NO_CCM"; metes handover x x2; node x-1 "" "$P/requested-class: x"; owned x-1 x2
